//! The protocol's waits. An exponent x stands for 4.096 µs × 2^x, rounded as Linux rounds it.

use std::time::Duration;

/// How long either side may take to answer a message.
pub const RESPONSE_TIMEOUT: u8 = 20;
/// How much longer an MRA asks for.
pub const SERVICE_TIMEOUT: u8 = 24;
pub const PACKET_LIFETIME: u8 = 16;
/// How long the device may take to acknowledge a packet.
pub const ACK_DELAY: u8 = 15;
pub const MAX_RETRIES: u8 = 15;

const MAX_EXPONENT: u8 = 31;

pub fn wait(exponent: u8) -> Duration {
    Duration::from_millis(1 << exponent.min(MAX_EXPONENT).saturating_sub(8))
}

/// The exponent nearest to a round trip plus the responder's delay.
pub fn ack_timeout(ack_delay: u8, packet_lifetime: u8) -> u8 {
    let round_trip = packet_lifetime.saturating_add(1);
    let comparable = round_trip.abs_diff(ack_delay) <= 1;
    round_trip.max(ack_delay).saturating_add(comparable.into()).min(MAX_EXPONENT)
}
