//! A TCP stream that can take what arrives in batches.
//!
//! A watch of a thousand Leases brings a small event every few milliseconds. To wake the process for each costs
//! several times as much as to decode it. So after each batch, the socket is taken out of the runtime for a while.

use hyper_util::client::legacy::connect::{Connected, Connection};
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};

/// No pause follows a batch of this size, because the sender may have more than the socket's buffer could take.
const LARGE_BATCH_BYTES: usize = 32 * 1024;

/// How long the streams of one pool pause after a batch. It is zero at first.
#[derive(Clone, Default)]
pub struct ReadPause(Arc<AtomicU64>);

impl ReadPause {
    pub fn set(&self, pause: Duration) {
        self.0.store(pause.as_millis().try_into().unwrap_or(u64::MAX), Ordering::Relaxed);
    }

    fn get(&self) -> Duration {
        Duration::from_millis(self.0.load(Ordering::Relaxed))
    }
}

pub struct BatchedStream {
    /// Exactly one of these two holds the socket, unless it could not be moved between them.
    active: Option<TcpStream>,
    paused: Option<(std::net::TcpStream, Pin<Box<Sleep>>)>,
    pause: ReadPause,
    batch_bytes: usize,
}

impl BatchedStream {
    pub fn new(stream: TcpStream, pause: ReadPause) -> Self {
        Self { active: Some(stream), paused: None, pause, batch_bytes: 0 }
    }

    /// Returns the socket, and ends any pause.
    fn resume(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        if let Some((socket, _)) = self.paused.take() {
            self.active = Some(TcpStream::from_std(socket)?);
        }
        self.active.as_mut().map(Pin::new).ok_or_else(|| io::ErrorKind::NotConnected.into())
    }
}

impl AsyncRead for BatchedStream {
    fn poll_read(mut self: Pin<&mut Self>, task: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        loop {
            if let Some((_, timer)) = &mut self.paused {
                ready!(timer.as_mut().poll(task));
            }
            let filled = buffer.filled().len();
            if self.resume()?.poll_read(task, buffer)?.is_ready() {
                self.batch_bytes = self.batch_bytes.saturating_add(buffer.filled().len() - filled);
                return Poll::Ready(Ok(()));
            }
            let (pause, bytes) = (self.pause.get(), std::mem::take(&mut self.batch_bytes));
            let is_due = !pause.is_zero() && (1..LARGE_BATCH_BYTES).contains(&bytes);
            let Some(stream) = self.active.take_if(|_| is_due) else { return Poll::Pending };
            self.paused = Some((stream.into_std()?, Box::pin(sleep(pause))));
        }
    }
}

impl AsyncWrite for BatchedStream {
    fn poll_write(self: Pin<&mut Self>, task: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(task, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        task: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        if self.paused.is_some() {
            // The task that writes also reads. It must now wait for the socket again, and not for the timer.
            task.waker().wake_by_ref();
        }
        self.batch_bytes = 0;
        self.resume()?.poll_write_vectored(task, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// A TCP socket has nothing to flush.
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<io::Result<()>> {
        self.resume()?.poll_shutdown(task)
    }
}

impl Connection for BatchedStream {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::FutureExt;
    use std::time::Instant;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    const FOR_EVER: Duration = Duration::from_secs(3600);

    /// Returns a stream that has read a batch of `bytes` and found nothing more, and its server, which has then sent
    /// the byte 7.
    async fn after_batch(bytes: usize, pause: Duration) -> (BatchedStream, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let socket = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (mut server, _) = listener.accept().await.unwrap();
        let mut batch = vec![0; bytes];
        server.write_all(&batch).await.unwrap();
        while socket.peek(&mut batch).await.unwrap() < bytes {}
        let mut stream = BatchedStream::new(socket, ReadPause::default());
        stream.pause.set(pause);
        stream.read_exact(&mut batch).await.unwrap();
        assert!(stream.read_u8().now_or_never().is_none());
        server.write_u8(7).await.unwrap();
        (stream, server)
    }

    async fn next_byte(stream: &mut BatchedStream) -> u8 {
        tokio::time::timeout(Duration::from_secs(30), stream.read_u8()).await.unwrap().unwrap()
    }

    #[tokio::test]
    async fn what_arrives_after_a_batch_is_read_when_the_pause_is_over() {
        let (begun, pause) = (Instant::now(), Duration::from_millis(100));
        let (mut stream, _server) = after_batch(1, pause).await;
        assert_eq!(next_byte(&mut stream).await, 7);
        assert!(begun.elapsed() >= pause);
    }

    #[tokio::test]
    async fn no_pause_follows_a_large_batch() {
        let (mut stream, _server) = after_batch(LARGE_BATCH_BYTES, FOR_EVER).await;
        assert_eq!(next_byte(&mut stream).await, 7);
    }

    #[tokio::test]
    async fn a_request_ends_the_pause() {
        let (mut stream, mut server) = after_batch(1, FOR_EVER).await;
        stream.write_u8(8).await.unwrap();
        assert_eq!((server.read_u8().await.unwrap(), next_byte(&mut stream).await), (8, 7));
    }
}
