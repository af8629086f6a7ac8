//! QEMU's monitor: commands, and the events that say when a guest ended.

use std::io::{BufReader, Write};
use std::process::{Child, ChildStdin};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use serde_json::{Deserializer, Value, json};

use crate::WAIT_LIMIT;

/// The machine's reset line was pulled. It stays down until the test boots it again.
#[derive(Clone, Copy, Debug)]
pub struct Reset {
    /// QEMU's own stamp, on the clock of [`sbd_e2e::unix_time`].
    pub time: f64,
    /// A WATCHDOG event came before it.
    pub by_watchdog: bool,
}

pub struct Qmp {
    channel: Mutex<(ChildStdin, Receiver<Value>)>,
    resets: Arc<Mutex<Vec<Reset>>>,
}

impl Qmp {
    /// `qemu` has its monitor on its standard input and output.
    pub fn attach(qemu: &mut Child) -> Result<Self> {
        let (input, output) = qemu.stdin.take().zip(qemu.stdout.take()).context("QEMU has no pipes")?;
        let (answer, answers) = mpsc::channel();
        let qmp = Self { channel: Mutex::new((input, answers)), resets: Arc::default() };
        let resets = qmp.resets.clone();
        thread::spawn(move || {
            let mut by_watchdog = false;
            for message in Deserializer::from_reader(BufReader::new(output)).into_iter().map_while(Result::ok)
            {
                let message: Value = message;
                match message["event"].as_str() {
                    Some("WATCHDOG") => by_watchdog = true,
                    Some("RESET") => by_watchdog = false,
                    Some("SHUTDOWN") if message["data"]["reason"] == "guest-reset" => {
                        let part = |name| message["timestamp"][name].as_f64().unwrap_or(f64::NAN);
                        let time = part("seconds") + part("microseconds") / 1e6;
                        resets.lock().push(Reset { time, by_watchdog: std::mem::take(&mut by_watchdog) });
                    }
                    None if message.get("QMP").is_none() => drop(answer.send(message)),
                    _ => {}
                }
            }
        });
        qmp.execute("qmp_capabilities", json!({}))?;
        Ok(qmp)
    }

    pub fn execute(&self, command: &str, arguments: Value) -> Result<()> {
        let (input, answers) = &mut *self.channel.lock();
        writeln!(input, "{}", json!({"execute": command, "arguments": arguments}))?;
        let answer =
            answers.recv_timeout(WAIT_LIMIT).with_context(|| format!("QEMU did not answer {command}"))?;
        ensure!(answer.get("return").is_some(), "QEMU refused {command}: {answer}");
        Ok(())
    }

    /// A RESET event is stamped only when QEMU has reloaded the kernel, which on a busy machine is
    /// up to a second after the guest's last instruction. A reset that is held is announced at once.
    pub fn pause_on_reset(&self, pause: bool) -> Result<()> {
        let reboot = if pause { "shutdown" } else { "reset" };
        self.execute("set-action", json!({"reboot": reboot, "shutdown": "pause"}))
    }

    pub fn resets(&self) -> Vec<Reset> {
        self.resets.lock().clone()
    }
}
