//! Tests `fence_sbd_k8s` on bad input. A lab scenario runs it under a real Pacemaker.

use std::io::{Seek, Write};
use std::process::Command;

#[test]
fn bad_input_exits_with_one_and_never_with_the_two_that_means_off() {
    let huge = "a=b\n".repeat(20_000);
    for (flags, input, words) in [
        (&["--no-such-flag"][..], "", "see --help"),
        (&[], "action=explode", "there is no action"),
        (&[], "action=validate-all\r\nremediation=maybe\r\n", "fence, degrade or report"),
        (&[], "action=status\nplug", "line 2 is not name=value"),
        (&[], "action=status\nplug=a\nkubernetes-service-host=127.0.0.1", "needs service_cert_file"),
        (&[], &huge, "over 64 KiB"),
    ] {
        let mut stdin = tempfile::tempfile().unwrap();
        stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind()).unwrap();
        let output = Command::new(env!("CARGO_BIN_EXE_fence_sbd_k8s"))
            .args(flags)
            .env_clear()
            .stdin(stdin)
            .output()
            .unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && stderr.contains(words), "{words}: {output:?}");
    }
}
