//! Scenarios on a three-node cluster. They need root and the image: run them with `make e2e`.

mod lab;
mod operating;
