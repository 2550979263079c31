//! What becomes of RDMA's packets from each host to each other. The keeper writes this table, and
//! each receiver consults it.

use rustix::fs::OFlags;
use rustix::io::{Errno, Result};
use softcm_fabric::Folder;
use softcm_lab::cluster::{HostNumber, MAX_HOSTS, Place, Probability, Shape};
use softcm_os::mapping::Mapping;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub(crate) const FILE: &str = "conditions";
/// How much later than the others a packet comes that is reordered.
const REORDER_DELAY: Duration = Duration::from_millis(1);

/// Where things are, in words.
const HAS_HARMED: usize = 0;
const HAS_DRAWN: usize = 1;
const SEED: usize = 2;
const HALTED: usize = 3;
const PATHS: usize = HALTED + ROW;
const PATH_WORDS: usize = 2;
const ROW: usize = MAX_HOSTS + 1;
const WORDS: usize = PATHS + ROW * ROW * PATH_WORDS;

/// For one direction between two hosts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PathCondition {
    /// A bit for each rail.
    pub parted_rails: u8,
    pub shape: Shape,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Arrives,
    Late(Duration),
    Lost,
}

pub struct Conditions {
    table: Mapping,
    /// The host whose packets these are.
    receiver: HostNumber,
    /// How many packets have come from each host while its path had a shape.
    draws: BTreeMap<HostNumber, u64>,
}

impl Conditions {
    pub fn create(fabric: &Folder, seed: u64) -> std::io::Result<Self> {
        std::fs::write(fabric.path().join(FILE), vec![0; WORDS * 8])?;
        let conditions = Self::open_as(fabric, HostNumber::HEAD)?;
        conditions.word(SEED).store(seed, Relaxed);
        Ok(conditions)
    }

    /// Fails outside a cluster.
    pub fn open(fabric: &Folder) -> Result<Self> {
        Self::open_as(fabric, crate::Member::of(fabric).ok_or(Errno::NOENT)?.number)
    }

    pub(crate) fn open_as(fabric: &Folder, receiver: HostNumber) -> Result<Self> {
        let file = fabric.open_file(FILE, OFlags::RDWR)?;
        if rustix::fs::fstat(&file)?.st_size != WORDS as i64 * 8 {
            return Err(Errno::PROTO);
        }
        Ok(Self { table: Mapping::of_file(file, WORDS)?, receiver, draws: BTreeMap::new() })
    }

    #[inline]
    fn word(&self, index: usize) -> &AtomicU64 {
        &self.table.atomics()[index]
    }

    fn path(&self, from: HostNumber, to: HostNumber) -> [&AtomicU64; PATH_WORDS] {
        let first = PATHS + (from.index() * ROW + to.index()) * PATH_WORDS;
        [self.word(first), self.word(first + 1)]
    }

    pub fn get(&self, from: HostNumber, to: HostNumber) -> PathCondition {
        let [chances, rest] = self.path(from, to).map(|word| word.load(Relaxed));
        let [loss, reorder] = [chances >> 32, chances].map(|it| Probability(it as u32));
        let shape = Shape { loss, reorder, delay: Duration::from_micros(rest >> 8) };
        PathCondition { parted_rails: rest as u8, shape }
    }

    pub fn set(&self, from: HostNumber, to: HostNumber, condition: PathCondition) {
        let ([chances, rest], shape) = (self.path(from, to), condition.shape);
        chances.store(u64::from(shape.loss.0) << 32 | u64::from(shape.reorder.0), Relaxed);
        rest.store(
            (shape.delay.as_micros() as u64) << 8 | u64::from(condition.parted_rails),
            Relaxed,
        );
        self.word(HAS_HARMED).store(1, Relaxed);
        self.word(HAS_DRAWN).fetch_or(u64::from(shape.loss.0 | shape.reorder.0), Relaxed);
    }

    /// Whether the host is paused or has no power.
    pub fn is_halted(&self, host: HostNumber) -> bool {
        self.word(HALTED + host.index()).load(Relaxed) != 0
    }

    pub fn set_halted(&self, host: HostNumber, is_halted: bool) {
        self.word(HALTED + host.index()).store(is_halted.into(), Relaxed);
    }

    /// The seed, if anything has been left to chance.
    pub fn used_seed(&self) -> Option<u64> {
        (self.word(HAS_DRAWN).load(Relaxed) != 0).then(|| self.word(SEED).load(Relaxed))
    }

    /// Decides for the next packet that this process gets.
    #[inline]
    pub fn fate(&mut self, source: IpAddr, destination: IpAddr) -> Fate {
        if self.word(HAS_HARMED).load(Relaxed) == 0 {
            Fate::Arrives
        } else {
            self.decide(source, destination)
        }
    }

    fn decide(&mut self, source: IpAddr, destination: IpAddr) -> Fate {
        let Some(from) = Place::of(source) else { return Fate::Arrives };
        let PathCondition { parted_rails, shape } = self.get(from.host, self.receiver);
        // A group is on the sender's rail.
        let rails = [from, Place::of(destination).unwrap_or(from)].map(|place| place.rail);
        if rails.iter().any(|rail| parted_rails >> rail & 1 == 1) {
            return Fate::Lost;
        } else if shape == Shape::default() {
            return Fate::Arrives;
        }
        let seed = self.word(SEED).load(Relaxed);
        let count = self.draws.entry(from.host).or_default();
        *count += 1;
        let path = u64::from(from.host.0) << 56 | u64::from(self.receiver.0) << 48;
        let bits = scramble(scramble(seed) ^ path ^ *count);
        let happens =
            |bits: u64, chance: Probability| (bits as u32) % Probability::CERTAIN.0 < chance.0;
        match shape.delay + REORDER_DELAY * happens(bits >> 32, shape.reorder).into() {
            _ if happens(bits, shape.loss) => Fate::Lost,
            Duration::ZERO => Fate::Arrives,
            delay => Fate::Late(delay),
        }
    }
}

/// The output function of the SplitMix64 generator.
fn scramble(number: u64) -> u64 {
    let bits = number.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

#[cfg(test)]
mod tests {
    use super::*;

    const SENDER: HostNumber = HostNumber(1);

    fn fates(seed: u64, condition: PathCondition, rails: [u8; 2]) -> Vec<Fate> {
        let folder = tempfile::tempdir().unwrap();
        let mut conditions = Conditions::create(&Folder::at(folder.path()), seed).unwrap();
        conditions.set(SENDER, HostNumber::HEAD, condition);
        let source = Place { host: SENDER, rail: rails[0] }.ipv6().into();
        let destination = Place { host: HostNumber::HEAD, rail: rails[1] }.ipv6().into();
        (0..10_000).map(|_| conditions.fate(source, destination)).collect()
    }

    #[test]
    fn a_shape_harms_its_share_of_packets_and_the_seed_says_which() {
        let delay = Duration::from_millis(5);
        let shape = Shape { loss: Probability(100_000), delay, reorder: Probability(500_000) };
        let with_seed = |seed| fates(seed, PathCondition { parted_rails: 0, shape }, [0, 0]);
        let count = |wanted| with_seed(1).into_iter().filter(|fate| *fate == wanted).count();
        assert!((900..1100).contains(&count(Fate::Lost)));
        assert!((4300..4700).contains(&count(Fate::Late(delay))));
        assert!((4300..4700).contains(&count(Fate::Late(delay + REORDER_DELAY))));
        assert_eq!(with_seed(1), with_seed(1));
        assert_ne!(with_seed(1), with_seed(2));
    }

    #[test]
    fn a_parted_rail_loses_what_begins_or_ends_on_it() {
        let condition = PathCondition { parted_rails: 0b10, ..PathCondition::default() };
        let first = [[0, 0], [0, 1], [1, 0], [1, 1]].map(|rails| fates(0, condition, rails)[0]);
        assert_eq!(first, [Fate::Arrives, Fate::Lost, Fate::Lost, Fate::Lost]);
    }
}
