//! The proxy's own bounds and intervals. Users set none of them, and tests shorten them.

use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Limits {
    /// The most worker threads. Each starts only when the others all have a connection.
    pub threads: usize,
    /// The most connections, from clients and to targets together.
    pub descriptors: usize,
    /// How long a TLS handshake may take, and a request's head from its first byte.
    pub head_time: Duration,
    /// How long the body of an HTTP/1.1 request may make no progress.
    pub upload_stall: Duration,
    /// How long a connection to a target may have been idle, and still take a request that cannot be sent again.
    /// Applications close idle connections after a second or more, and a request that crossed that close would be lost.
    pub fresh_for: Duration,
    /// How long a proxy without a successor waits for its open requests.
    pub stop_grace: Duration,
    /// The time between two checks of a target, two tries of a port, and two looks at the certificates.
    pub interval: Duration,
}

impl Limits {
    /// The most bytes in the head of a request.
    pub const HEAD_BYTES: usize = 64 * 1024;

    pub fn for_host(open_files: u64) -> Limits {
        // The cap bounds the memory, and the eighth that is left over serves listeners, checks and files.
        let open_files = open_files.min(150_000) as usize;
        Limits {
            threads: std::thread::available_parallelism().map_or(1, usize::from),
            descriptors: open_files - open_files / 8,
            head_time: Duration::from_secs(10),
            upload_stall: Duration::from_secs(60),
            fresh_for: Duration::from_millis(500),
            stop_grace: Duration::from_secs(3),
            interval: Duration::from_secs(1),
        }
    }
}
