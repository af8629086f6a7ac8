//! Runs `async` tasks in virtual time, in an order that depends on nothing but their own requests.

use sbd_protocol::Time;
use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

/// A group of tasks that stall and die together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pid(usize);

/// The right to wake a task from one particular wait.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Ticket {
    task: u32,
    turn: u32,
}

struct Task {
    pid: Pid,
    turn: u32,
    future: Option<Pin<Box<dyn Future<Output = ()>>>>,
}

/// Wakes the one task that waits on it. A notice with no waiter is kept.
#[derive(Default)]
pub struct Signal {
    is_set: Cell<bool>,
    waiter: Cell<Option<Ticket>>,
}

#[derive(Default)]
pub struct Executor {
    now: Cell<Time>,
    /// For each process, when it may next run. `None` if it is dead.
    processes: RefCell<Vec<Option<Time>>>,
    tasks: RefCell<Vec<Task>>,
    queue: RefCell<BinaryHeap<Reverse<(Time, Ticket)>>>,
    current: Cell<Option<Ticket>>,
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

    pub fn stall(&self, pid: Pid, until: Time) {
        if let Some(resumes) = &mut self.processes.borrow_mut()[pid.0] {
            *resumes = until.max(*resumes);
        }
    }

    pub fn spawn(&self, pid: Pid, future: impl Future<Output = ()> + 'static) {
        let mut tasks = self.tasks.borrow_mut();
        self.book(self.now(), Ticket { task: tasks.len() as u32, turn: 0 });
        tasks.push(Task { pid, turn: 0, future: Some(Box::pin(future)) });
    }

    fn book(&self, time: Time, ticket: Ticket) {
        if time != Time::NEVER {
            self.queue.borrow_mut().push(Reverse((time.max(self.now()), ticket)));
        }
    }

    pub async fn sleep_until(&self, time: Time) {
        self.book(time, self.current.get().expect("only a task can sleep"));
        let mut has_slept = false;
        poll_fn(|_| if std::mem::replace(&mut has_slept, true) { Poll::Ready(()) } else { Poll::Pending })
            .await;
    }

    pub async fn sleep(&self, duration: Duration) {
        self.sleep_until(self.now() + duration).await;
    }

    pub async fn wait(&self, signal: &Signal, until: Time) {
        if !signal.is_set.get() {
            signal.waiter.set(self.current.get());
            self.sleep_until(until).await;
        }
        signal.waiter.set(None);
        signal.is_set.set(false);
    }

    pub fn notify(&self, signal: &Signal) {
        signal.is_set.set(true);
        if let Some(ticket) = signal.waiter.take() {
            self.book(self.now(), ticket);
        }
    }

    /// Runs the next task that is due by `end`. If there is none, moves the clock to `end`.
    pub fn step(&self, end: Time) -> bool {
        let next = self.queue.borrow().peek().map(|next| next.0).filter(|(time, _)| *time <= end);
        let Some((time, ticket)) = next else {
            self.now.set(end);
            return false;
        };
        self.queue.borrow_mut().pop();
        self.now.set(time);
        if let Some(mut future) = self.claim(ticket) {
            self.current.set(Some(Ticket { turn: ticket.turn + 1, ..ticket }));
            if future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
                self.tasks.borrow_mut()[ticket.task as usize].future = Some(future);
            }
        }
        true
    }

    fn claim(&self, ticket: Ticket) -> Option<Pin<Box<dyn Future<Output = ()>>>> {
        let task = &mut self.tasks.borrow_mut()[ticket.task as usize];
        let resumes = self.processes.borrow()[task.pid.0].filter(|_| task.turn == ticket.turn)?;
        if resumes > self.now() {
            self.book(resumes, ticket);
            return None;
        }
        task.turn += 1;
        task.future.take()
    }

    /// Tasks hold the world that holds the executor, so they must be dropped by hand.
    pub fn clear(&self) {
        drop(self.tasks.take());
    }
}
