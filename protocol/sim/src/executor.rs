//! A deterministic executor that runs `async` tasks in virtual time.
//!
//! The order of the tasks depends only on when they were spawned and when they asked to be woken.

use sbd_protocol::Time;
use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

/// Identifies a simulated process, which is a group of tasks that stall and die together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pid(usize);

/// Wakes a task from one particular wait. It is ignored if something else has already ended that wait.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Wakeup {
    task: u32,
    /// The task's [`Task::polls`] during that wait.
    polls: u32,
}

struct Task {
    pid: Pid,
    /// How many times the task has been polled.
    polls: u32,
    /// This is `None` while the task is being polled, and after it has finished.
    future: Option<Pin<Box<dyn Future<Output = ()>>>>,
}

/// Wakes the one task that waits on it. If no task waits, the next wait returns at once.
#[derive(Default)]
pub struct Notify {
    is_set: Cell<bool>,
    waiter: Cell<Option<Wakeup>>,
}

#[derive(Default)]
pub struct Executor {
    now: Cell<Time>,
    /// For each process, the earliest time at which it may run, or `None` if it is dead.
    processes: RefCell<Vec<Option<Time>>>,
    tasks: RefCell<Vec<Task>>,
    /// The pending wakeups, earliest first.
    queue: RefCell<BinaryHeap<Reverse<(Time, Wakeup)>>>,
    /// The wakeup for the next wait of the task that is being polled.
    current: Cell<Option<Wakeup>>,
}

impl Executor {
    pub fn now(&self) -> Time {
        self.now.get()
    }

    pub fn start_process(&self) -> Pid {
        let mut processes = self.processes.borrow_mut();
        processes.push(Some(Time(0)));
        Pid(processes.len() - 1)
    }

    pub fn kill(&self, pid: Pid) {
        self.processes.borrow_mut()[pid.0] = None;
    }

    pub fn is_alive(&self, pid: Pid) -> bool {
        self.processes.borrow()[pid.0].is_some()
    }

    /// Keeps all tasks of the process from running before `until`.
    pub fn stall(&self, pid: Pid, until: Time) {
        if let Some(resumes_at) = &mut self.processes.borrow_mut()[pid.0] {
            *resumes_at = until.max(*resumes_at);
        }
    }

    pub fn spawn(&self, pid: Pid, future: impl Future<Output = ()> + 'static) {
        let mut tasks = self.tasks.borrow_mut();
        self.schedule(self.now(), Wakeup { task: tasks.len() as u32, polls: 0 });
        tasks.push(Task { pid, polls: 0, future: Some(Box::pin(future)) });
    }

    fn schedule(&self, time: Time, wakeup: Wakeup) {
        if time != Time::NEVER {
            self.queue.borrow_mut().push(Reverse((time.max(self.now()), wakeup)));
        }
    }

    /// Sleeps until `time`. With [`Time::NEVER`], only a [`Notify`] that the task waits on can wake it.
    pub async fn sleep_until(&self, time: Time) {
        self.schedule(time, self.current.get().expect("only a task can sleep"));
        // Give up control once. The task is polled again only when a wakeup is due.
        let mut has_slept = false;
        poll_fn(|_| if std::mem::replace(&mut has_slept, true) { Poll::Ready(()) } else { Poll::Pending })
            .await;
    }

    pub async fn sleep(&self, duration: Duration) {
        self.sleep_until(self.now() + duration).await;
    }

    /// Sleeps until `notify` is notified or the time is `until`, whichever comes first.
    pub async fn wait(&self, notify: &Notify, until: Time) {
        if !notify.is_set.get() {
            notify.waiter.set(self.current.get());
            self.sleep_until(until).await;
        }
        notify.waiter.set(None);
        notify.is_set.set(false);
    }

    pub fn notify(&self, notify: &Notify) {
        notify.is_set.set(true);
        if let Some(wakeup) = notify.waiter.take() {
            self.schedule(self.now(), wakeup);
        }
    }

    /// Runs the next task that is due by `end`. If there is none, moves the clock to `end` and returns false.
    pub fn step(&self, end: Time) -> bool {
        let next = self.queue.borrow().peek().map(|next| next.0).filter(|(time, _)| *time <= end);
        let Some((time, wakeup)) = next else {
            self.now.set(end);
            return false;
        };
        self.queue.borrow_mut().pop();
        self.now.set(time);
        if let Some(mut future) = self.take_runnable(wakeup) {
            self.current.set(Some(Wakeup { polls: wakeup.polls + 1, ..wakeup }));
            if future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
                self.tasks.borrow_mut()[wakeup.task as usize].future = Some(future);
            }
        }
        true
    }

    /// Takes the task's future, unless the wakeup is outdated or the process is dead or stalled.
    /// The wakeup of a stalled process is postponed to the end of the stall.
    fn take_runnable(&self, wakeup: Wakeup) -> Option<Pin<Box<dyn Future<Output = ()>>>> {
        let task = &mut self.tasks.borrow_mut()[wakeup.task as usize];
        let resumes_at = self.processes.borrow()[task.pid.0].filter(|_| task.polls == wakeup.polls)?;
        if resumes_at > self.now() {
            self.schedule(resumes_at, wakeup);
            return None;
        }
        task.polls += 1;
        task.future.take()
    }

    /// Drops every task. Tasks hold the world that holds the executor, so they would otherwise leak.
    pub fn drop_tasks(&self) {
        drop(self.tasks.take());
    }
}
