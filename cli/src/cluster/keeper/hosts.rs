//! The state of a cluster's hosts, and each change to it.

use crate::cluster::host::Host;
use crate::cluster::processes::Residents;
use crate::cluster::switch::Switch;
use crate::exit::say;
use anyhow::{Context, Result, anyhow, ensure};
use softcm_cluster::{Conditions, Member, PathCondition};
use softcm_fabric::Folder;
use softcm_lab::cluster::{Change, HostName, HostNumber, Hosts as Pair};
use softcm_lab::trace::Entry;
use softcm_lab_agent::Control;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, Instant};

pub(super) struct Hosts {
    head: Member,
    head_fabric: Folder,
    run: u32,
    lab: Option<Control>,
    switch: Switch,
    conditions: Conditions,
    powered: BTreeMap<HostNumber, Host>,
    /// The UTS namespaces of hosts that were killed, which a process may have been about to enter.
    former: Vec<File>,
    /// The partitions that are in force, and the pauses that have a time, each with its end.
    in_force: Vec<(Change, Option<Instant>)>,
}

impl Hosts {
    pub(super) fn new(head_fabric: &Folder, run: u32, lab: Option<&Path>) -> Result<Self> {
        let head = Member::of(head_fabric).context("the head's fabric is damaged")?;
        Ok(Self {
            switch: Switch::new(head.plan.rails)?,
            conditions: Conditions::open(head_fabric)?,
            lab: lab.map(Control::open).transpose()?,
            head_fabric: head_fabric.clone(),
            head,
            run,
            powered: BTreeMap::new(),
            former: Vec::new(),
            in_force: Vec::new(),
        })
    }

    pub(super) fn boot_all(&mut self) -> Result<()> {
        self.record(Entry::Cluster(self.head.plan.clone()));
        self.head.plan.clone().all().try_for_each(|(number, name)| self.boot(number, name))
    }

    fn boot(&mut self, number: HostNumber, name: HostName) -> Result<()> {
        let (member, fabric) = (
            Member { name, number, ..self.head.clone() },
            self.head.fabric_of(&self.head_fabric, name),
        );
        let host = Host::boot(member, fabric, &self.head_fabric, &self.switch);
        self.switch.enter()?;
        let host = self.powered.entry(number).or_insert(host?);
        host.set_neighbours(self.head.plan.all().map(|(peer, _)| peer), &self.conditions)
    }

    fn record(&self, entry: Entry) {
        self.lab.iter().for_each(|lab| lab.record(entry.clone()));
    }

    fn number_of(&self, host: HostName) -> Result<HostNumber> {
        self.head.plan.number_of(host).map_err(|refusal| anyhow!(refusal))
    }

    /// The namespaces of a host that a program is to run on. One without power gets it back.
    pub(super) fn admit(&mut self, name: HostName) -> Result<&[File]> {
        let number = self.number_of(name)?;
        if !self.powered.contains_key(&number) {
            self.change(Change::HostResume { host: Some(name) })?;
        }
        let host = &self.powered[&number];
        ensure!(
            host.paused.is_none(),
            "{name} is paused; `softcm host resume {name}` lets it go on"
        );
        Ok(&host.namespaces.0)
    }

    pub(super) fn change(&mut self, change: Change) -> Result<()> {
        change.check(&self.head.plan).map_err(|refusal| anyhow!(refusal))?;
        // The record comes before any error that the change causes.
        self.record(Entry::ClusterChanged { change, is_over: false });
        let name = change.hosts().0.unwrap_or(HostName::HEAD);
        let number = self.number_of(name)?;
        if matches!(
            change,
            Change::HostPause { .. } | Change::HostResume { .. } | Change::HostKill { .. }
        ) {
            self.in_force.retain(
                |(it, _)| !matches!(it, Change::HostPause { host, .. } if *host == Some(name)),
            );
        }
        match change {
            Change::Partition { .. } => {}
            Change::Heal => {
                self.in_force.retain(|(it, _)| !matches!(it, Change::Partition { .. }));
                self.update_paths(|_, _, old| PathCondition { shape: Default::default(), ..old })?;
            }
            Change::Shape { shape, .. } => self.update_paths(|from, to, old| {
                if change.concerns(from, to) { PathCondition { shape, ..old } } else { old }
            })?,
            Change::HostPause { .. } => self.pause(number, name)?,
            Change::HostResume { .. } => self.resume(number, name)?,
            Change::HostKill { .. } => self.kill(number)?,
        }
        if matches!(change, Change::Partition { .. }) || change.time().is_some() {
            self.in_force.retain(|(earlier, _)| *earlier != change);
            self.in_force.push((change, change.time().map(|time| Instant::now() + time)));
        }
        self.update_partitions()
    }

    /// Undoes the changes whose time is over. Returns how long it is to the next one's end.
    pub(super) fn undo_due(&mut self) -> Option<Duration> {
        let now = Instant::now();
        let due = self.in_force.extract_if(.., |(_, end)| end.is_some_and(|end| end <= now));
        for (change, _) in due.collect::<Vec<_>>() {
            self.record(Entry::ClusterChanged { change, is_over: true });
            let outcome = match change {
                Change::HostPause { host: Some(name), .. } => {
                    self.number_of(name).and_then(|it| self.resume(it, name))
                }
                _ => self.update_partitions(),
            };
            outcome.unwrap_or_else(|error| say(&format!("cannot end '{change}': {error:#}")));
        }
        let next = self.in_force.iter().filter_map(|(_, end)| *end).min();
        next.map(|end| end.saturating_duration_since(Instant::now()))
    }

    fn update_partitions(&self) -> Result<()> {
        self.update_paths(|from, to, old| {
            let rails = |(change, _): &(Change, _)| match *change {
                Change::Partition { hosts: Pair(first, _), is_one_way, rail, .. }
                    if change.concerns(from, to) && (!is_one_way || first == Some(from)) =>
                {
                    rail.map_or(u8::MAX, |rail| 1 << rail)
                }
                _ => 0,
            };
            PathCondition {
                parted_rails: self.in_force.iter().map(rails).fold(0, |all, one| all | one),
                ..old
            }
        })
    }

    /// Gives each direction between two hosts, but for the head, the condition that `new` says.
    fn update_paths(
        &self,
        new: impl Fn(HostName, HostName, PathCondition) -> PathCondition,
    ) -> Result<()> {
        for (from, sender) in self.head.plan.all().skip(1) {
            let mut changed = Vec::new();
            for (to, receiver) in self.head.plan.all().skip(1).filter(|(to, _)| *to != from) {
                let old = self.conditions.get(from, to);
                let new = new(sender, receiver, old);
                if new != old {
                    self.conditions.set(from, to, new);
                    changed.push(to);
                }
            }
            self.powered
                .get(&from)
                .map(|it| it.set_neighbours(changed.into_iter(), &self.conditions))
                .transpose()?;
        }
        Ok(())
    }

    fn pause(&mut self, number: HostNumber, name: HostName) -> Result<()> {
        let host = self.powered.get_mut(&number).with_context(|| format!("{name} has no power"))?;
        self.switch.set_connected(number, false)?;
        self.conditions.set_halted(number, true);
        host.paused
            .get_or_insert_default()
            .extend(Residents::of(&host.namespaces.0, self.run).stop());
        Ok(())
    }

    fn resume(&mut self, number: HostNumber, name: HostName) -> Result<()> {
        self.conditions.set_halted(number, false);
        let Some(host) = self.powered.get_mut(&number) else { return self.boot(number, name) };
        if let Some(stopped) = host.paused.take() {
            self.switch.set_connected(number, true)?;
            Residents::of(&host.namespaces.0, self.run).resume(&stopped);
        }
        Ok(())
    }

    /// The host's next boot has a new network, so that no old socket speaks up.
    fn kill(&mut self, number: HostNumber) -> Result<()> {
        let Some(host) = self.powered.remove(&number) else { return Ok(()) };
        self.switch.set_connected(number, false)?;
        self.conditions.set_halted(number, true);
        Residents::of(&host.namespaces.0, self.run).kill();
        self.former.extend(host.namespaces.into_name());
        fs::remove_dir_all(host.fabric.path())?;
        self.switch.remove_host(number)
    }

    pub(super) fn kill_all(&self) {
        let namespaces = self.powered.values().flat_map(|host| &host.namespaces.0);
        Residents::of(namespaces.chain(&self.former), self.run).kill();
    }
}
