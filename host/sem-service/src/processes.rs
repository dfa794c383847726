//! The processes that have sessions. Linux says when each ends.

use std::collections::HashMap;
use std::fs;
use std::sync::atomic::Ordering::SeqCst;

use cloister_sem_abi::{Credentials, Error, Grant, Op, Seating, SessionId};
use rustix::buffer::spare_capacity;
use rustix::event::{Timespec, epoll};
use rustix::fd::OwnedFd;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use zerocopy::IntoBytes;

use crate::Service;

struct Process {
    session: SessionId,
    /// Tells its program from the next that it executes.
    program: u32,
    _watch: OwnedFd,
}

pub struct Processes {
    service: &'static Service,
    known: HashMap<u32, Process>,
    /// It is readable while one has ended.
    pub endings: OwnedFd,
    /// Who had each seat at the last tick.
    seated: [u32; Seating::MOST],
}

impl Processes {
    pub fn new(service: &'static Service) -> rustix::io::Result<Self> {
        Ok(Self {
            service,
            known: HashMap::new(),
            endings: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            seated: [0; _],
        })
    }

    pub fn knows(&self, process: u32) -> bool {
        self.known.contains_key(&process)
    }

    pub fn has(&self, process: u32, session: SessionId) -> bool {
        self.known.get(&process).is_some_and(|it| it.session == session)
    }

    /// Ends the session of every process that has ended. After that, a known id is not some newer process's.
    pub fn settle(&mut self) {
        let mut events = Vec::with_capacity(64);
        while epoll::wait(&self.endings, spare_capacity(&mut events), Some(&Timespec::default()))
            .is_ok_and(|count| count != 0)
        {
            events
                .drain(..)
                .filter_map(|event| { event.data }.u64().try_into().ok())
                .for_each(|process| self.leave(process));
        }
    }

    pub fn leave(&mut self, process: u32) {
        if let Some(Process { session, .. }) = self.known.remove(&process) {
            self.service.end(session, false);
        }
    }

    fn watch(&self, process: u32) -> Result<OwnedFd, Error> {
        // A process in another namespace of ids may have none in ours.
        let id = Pid::from_raw(process.cast_signed()).ok_or(Error::NotAdmitted)?;
        let watch = pidfd_open(id, PidfdFlags::empty()).or(Err(Error::Full))?;
        epoll::add(&self.endings, &watch, epoll::EventData::new_u64(process.into()), epoll::EventFlags::IN)
            .or(Err(Error::Full))?;
        Ok(watch)
    }

    pub fn join(&mut self, credentials: &Credentials, program: u32) -> Result<Grant, Error> {
        if self.known.get(&credentials.process).is_some_and(|known| known.program == program) {
            return Err(Error::Exists);
        }
        let watch = self.watch(credentials.process)?;
        let earlier = self.known.remove(&credentials.process).map(|known| known.session);
        earlier.inspect(|&session| self.service.end(session, true));
        let grant: Grant = self.service.enclave.ask(
            Op::Admit,
            earlier.unwrap_or(SessionId::SERVICE),
            false,
            credentials.as_bytes(),
        )?;
        self.known.insert(credentials.process, Process { session: grant.session, program, _watch: watch });
        self.name(grant.session, credentials);
        Ok(grant)
    }

    /// Gives a child the session that its parent got for it.
    pub fn claim(&mut self, session: SessionId, parent: &Credentials, child: u32) -> Result<(), Error> {
        if self.knows(child) {
            return Err(Error::Exists);
        }
        // The parent may have ended. Then a second join from the child's program passes for one from its next.
        let program = self.known.get(&parent.process).map_or(0, |parent| parent.program);
        let watch = self.watch(child)?;
        self.identify(session, &Credentials { process: child, ..*parent })?;
        self.known.insert(child, Process { session, program, _watch: watch });
        Ok(())
    }

    pub fn identify(&self, session: SessionId, credentials: &Credentials) -> Result<(), Error> {
        self.service
            .enclave
            .ask(Op::Identify, session, false, credentials.as_bytes())
            .map(|()| self.name(session, credentials))
    }

    fn name(&self, session: SessionId, Credentials { process, user, .. }: &Credentials) {
        self.service.log.name(session, format!("process {process} of user {user}"));
    }

    /// A thread is also killed when another of its process executes a program, and nobody is told of that. So this looks
    /// whether a process that has long had a seat still has the enclave.
    pub fn tick(&mut self) {
        let seated = self.service.board.seats.each_ref().map(|seat| seat.0.load(SeqCst));
        let before = std::mem::replace(&mut self.seated, seated);
        let start = format!("{:x}-", self.service.enclave.site.mappings[0][0]);
        for (session, _) in seated.into_iter().zip(before).filter(|&(now, before)| now != 0 && now == before) {
            let Some((process, _)) = self.known.iter().find(|(_, it)| it.session.0 == session) else { continue };
            // It is empty once the first thread has ended, though others may go on.
            let maps = fs::read(format!("/proc/{process}/maps")).unwrap_or_default();
            if !maps.is_empty() && !maps.split(|&byte| byte == b'\n').any(|line| line.starts_with(start.as_bytes())) {
                self.service.vacate(SessionId(session));
            }
        }
    }
}
