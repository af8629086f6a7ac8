//! Forwards TCP connections from this machine's loopback to the API server inside the lab's network.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use crate::network::API;

pub fn serve(listener: &TcpListener) {
    for outside in listener.incoming().flatten() {
        thread::spawn(move || relay(&outside));
    }
}

/// Copies bytes in both directions, until either side closes.
fn relay(outside: &TcpStream) -> io::Result<()> {
    let inside = &TcpStream::connect(API)?;
    let copy = |mut from: &TcpStream, mut to: &TcpStream| {
        to.set_nodelay(true).ok();
        io::copy(&mut from, &mut to).ok();
        to.shutdown(Shutdown::Both).ok();
    };
    thread::scope(|scope| {
        scope.spawn(|| copy(outside, inside));
        copy(inside, outside);
    });
    Ok(())
}
