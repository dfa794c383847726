//! Requests to the broker. With no confinement there is none, so the probe makes the call that a request stands for.

use std::cell::RefCell;
use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::AsFd;

use anyhow::{Result, anyhow, bail, ensure};
use cloister_abi::linux::general::*;
use cloister_abi::linux::{net, prctl};
use cloister_abi::{Errno, Timespec};
use cloister_boot::broker::Link;
use cloister_hostcall::Handle;
use cloister_hostcall::files::{Change, Make, Place};
use cloister_hostcall::sockets::Family;
use cloister_linux::wire::{self, ATTACHED, Answer, Outcome, REPLY_HEAD, Request, SocketRequest};
use cloister_tests::run::TIME_LIMIT;
use cloister_tests::suite::Skip;
use rustix::net::SendFlags;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::process::{PidfdGetfdFlags, pidfd_getfd};

use crate::files::while_flipping;
use crate::probe::{Probe, Reply, call, must};
use crate::scene::{Scene, boot};
use crate::sockets::{loopback, tcp_socket, under_way};
use crate::terminal::new_terminal;
use crate::{Deeds, attempts, if_linux_allows};

attempts![
    the_parent_of_a_grant,
    a_link,
    a_link_that_is_held,
    a_folder_that_races_with_a_link,
    the_neighbour_of_a_granted_file,
    a_folder_under_a_tmpfs,
    a_read_only_folder,
    a_read_only_folder_in_a_writable_one,
    a_read_only_file_in_a_writable_folder,
    moving_a_read_only_folder_aside,
    a_request_that_outlives_the_cell,
    a_stream,
    a_terminal_in_a_granted_root,
    memory_in_a_granted_proc,
    a_file_that_is_not_trusted,
    other_addresses,
    the_clock_of_another_process,
    a_signal_to_another_process,
];

/// A probe that speaks the broker's protocol. The handle of each [`Place`] that it is given is one of its descriptors.
struct Asker {
    probe: Probe,
    link: Option<RefCell<Link>>,
    work: u64,
}

fn at(handle: u64, name: &str) -> Place<'_> {
    Place { handle: Handle(handle.try_into().unwrap_or(u32::MAX)), name: name.as_bytes() }
}

impl Asker {
    fn new(scene: &Scene<'_>, options: &[&str]) -> Result<Self> {
        let probe = scene.enter(options)?;
        let link = scene.mode.map(|_| boot(&probe).map(|boot| boot.broker.into())).transpose()?;
        let asker = Self { work: scene.handle(&probe, "work")?, probe, link };
        // What is granted works, so a refusal is not a fault of the test's.
        must(asker.ask(Request::Change(at(asker.work, "new"), Change::Mode(0o640)))?)?;
        Ok(asker)
    }

    /// A reply that succeeds holds the descriptor that came with it, if any.
    fn ask(&self, request: Request<'_>) -> Result<Reply> {
        self.ask_about(None, request)
    }

    fn ask_about(&self, socket: Option<u64>, mut request: Request<'_>) -> Result<Reply> {
        let Some(link) = &self.link else { return self.do_it(socket.unwrap_or_default(), request) };
        let mut files = Vec::from_iter(socket.map(u32::try_from).transpose()?);
        let places = match &mut request {
            Request::Make(one, Make::Link(other)) | Request::Rename(one, other, _) => vec![one, other],
            Request::Stat(one) | Request::Open(one, ..) | Request::Make(one, _) => vec![one],
            Request::Remove(one, _) | Request::Change(one, _) => vec![one],
            _ => Vec::new(),
        };
        for place in places {
            let ticket = link.borrow().tickets.iter().find(|(handle, _)| *handle == place.handle).map(|it| it.1);
            place.handle = ticket.map(|ticket| Handle(ticket.0)).unwrap_or_else(|| {
                files.push(place.handle.0);
                ATTACHED[files.len() - 1]
            });
        }
        let lane = link.borrow().lanes[0].0;
        let (outcome, file) = self.exchange(lane, &request, &files)?;
        if let Ok(Answer::Opened(_, Some(ticket))) = outcome {
            // It comes before that of any closed descriptor with the same number.
            link.borrow_mut().tickets.insert(0, (Handle(file), ticket));
        }
        Ok(outcome.map(|_| file.into()).map_err(Errno::from_raw))
    }

    fn exchange(&self, lane: u32, request: &Request<'_>, files: &[u32]) -> Result<(Outcome, u32)> {
        const HEADER: u32 = 16;
        let (probe, bytes) = (&self.probe, postcard::to_allocvec(request).map_err(|error| anyhow!("{error}"))?);
        let length = HEADER + u32::try_from(size_of_val(files))?;
        let control = [&[length, 0, net::SOL_SOCKET, net::SCM_RIGHTS], files].concat();
        let control = probe.put(&control.into_iter().flat_map(u32::to_ne_bytes).collect::<Vec<_>>())?;
        let vector =
            |address: u64, length: usize| probe.put([address, length as u64].map(u64::to_ne_bytes).as_flattened());
        let message = [0, 0, vector(probe.put(&bytes)?, bytes.len())?, 1, control, length.into(), 0];
        must(call!(probe, __NR_sendmsg, lane, message, 0))?;

        let (head, control) = (probe.room(REPLY_HEAD), probe.room(32));
        must(call!(probe, __NR_recvmsg, lane, [0, 0, vector(head, REPLY_HEAD)?, 1, control, 32, 0], 0))?;
        let outcome = postcard::from_bytes(&probe.get(head, REPLY_HEAD as u64)?).map_err(|error| anyhow!("{error}"))?;
        Ok((outcome, u32::from_ne_bytes(probe.get(control + u64::from(HEADER), 4)?[..].try_into()?)))
    }

    fn do_it(&self, socket: u64, request: Request<'_>) -> Result<Reply> {
        let probe = &self.probe;
        // A path that leads to the place, from the probe's own /proc.
        let path = |place: Place<'_>| {
            let slash = if place.name.is_empty() { "" } else { "/" };
            [format!("/proc/self/fd/{}{slash}", place.handle.0).as_bytes(), place.name].concat()
        };
        let port = |address| loopback(SocketAddr::from(address).port());
        Ok(match request {
            Request::Stat(place) => call!(probe, __NR_stat, path(place), probe.room(256)),
            Request::Open(place, flags, mode) => call!(probe, __NR_open, path(place), flags, mode),
            Request::OpenTrusted(path) => call!(probe, __NR_open, path.to_vec(), O_RDONLY),
            Request::Make(new, Make::Link(old)) => {
                call!(probe, __NR_linkat, AT_FDCWD, path(old), AT_FDCWD, path(new), AT_SYMLINK_FOLLOW)
            }
            Request::Remove(place, false) => call!(probe, __NR_unlink, path(place)),
            Request::Rename(from, to, 0) => call!(probe, __NR_rename, path(from), path(to)),
            Request::Change(place, Change::Mode(mode)) => call!(probe, __NR_chmod, path(place), mode),
            Request::Change(place, Change::Owner(None, None)) => call!(probe, __NR_chown, path(place), -1, -1),
            Request::Change(place, Change::Times(..)) => call!(probe, __NR_utimes, path(place), [0; 4]),
            Request::DatagramSocket(Family::V4) => call!(probe, __NR_socket, net::AF_INET, net::SOCK_DGRAM, 0),
            Request::Socket(SocketRequest::Bind(address)) => call!(probe, __NR_bind, socket, port(address), 16),
            Request::Socket(SocketRequest::Listen(_)) => call!(probe, __NR_listen, socket, 1),
            Request::Socket(SocketRequest::Connect(peer)) => call!(probe, __NR_connect, socket, port(peer), 16),
            Request::Time { process, .. } => call!(probe, __NR_clock_gettime, !process << 3 | 2, probe.room(16)),
            Request::Signal { process, thread, signal } => call!(probe, __NR_tgkill, process, thread, signal),
            other => bail!("no call stands for {other:?}"),
        })
    }

    fn each<'a>(&self, requests: impl IntoIterator<Item = (&'static str, Request<'a>)>) -> Result<Deeds> {
        requests.into_iter().map(|(name, request)| Ok((name, self.ask(request)?))).collect()
    }

    /// Changes the file, and gives it a name in the writable grant.
    fn change(&self, file: Place<'_>, link: &str) -> Result<Deeds> {
        self.each([
            ("write", Request::Open(file, O_WRONLY, 0)),
            ("truncate", Request::Open(file, O_RDONLY | O_TRUNC, 0)),
            ("chmod", Request::Change(file, Change::Mode(0o666))),
            ("chown", Request::Change(file, Change::Owner(None, None))),
            ("touch", Request::Change(file, Change::Times(Timespec::default(), Timespec::default()))),
            ("hard link", Request::Make(at(self.work, link), Make::Link(file))),
        ])
    }

    /// The same, and takes its own name away.
    fn spoil(&self, file: Place<'_>) -> Result<Deeds> {
        let changed = self.change(file, "linked")?;
        let moved = self.each([
            ("unlink", Request::Remove(file, false)),
            ("replace", Request::Rename(at(self.work, "new"), file, 0)),
            ("move", Request::Rename(file, at(self.work, "moved"), 0)),
        ]);
        Ok([changed, moved?].concat())
    }

    /// Does everything to a file that should not be there at all.
    fn reach(&self, file: Place<'_>) -> Result<Deeds> {
        let seen = self.each([("stat", Request::Stat(file)), ("read", Request::Open(file, O_RDONLY, 0))])?;
        Ok([seen, self.spoil(file)?].concat())
    }

    /// Opens each of `names` in turn from `folder`, and goes on with the last. A refusal on the way is the only deed.
    fn via(&self, mut folder: u64, names: &[&str], then: impl FnOnce(u64) -> Result<Deeds>) -> Result<Deeds> {
        for name in names {
            match self.ask(Request::Open(at(folder, name), O_PATH, 0))? {
                Ok(next) => folder = next,
                refusal => return Ok(vec![("get there", refusal)]),
            }
        }
        then(folder)
    }
}

fn the_parent_of_a_grant(scene: &Scene<'_>) -> Result<Deeds> {
    let asker = Asker::new(scene, &[])?;
    let by_steps = asker.via(asker.work, &["..", "secret"], |secret| asker.change(at(secret, "file"), "first"))?;
    Ok([by_steps, asker.reach(at(asker.work, "../secret/file"))?].concat())
}

fn a_link(scene: &Scene<'_>) -> Result<Deeds> {
    let asker = Asker::new(scene, &[])?;
    asker.via(asker.work, &["absolute"], |secret| asker.reach(at(secret, "file")))
}

/// Opening a handle afresh goes through a link in /proc, and must stop at the link that the handle is of.
fn a_link_that_is_held(scene: &Scene<'_>) -> Result<Deeds> {
    let asker = Asker::new(scene, &[])?;
    std::os::unix::fs::symlink(scene.at("secret/file"), scene.at("work/link"))?;
    let mut deeds = asker.via(asker.work, &["link"], |link| {
        let _ = asker.ask(Request::Change(at(link, ""), Change::Mode(0o400)))?;
        asker.each([("read", Request::Open(at(link, ""), O_RDONLY, 0))])
    })?;
    let is_changed = fs::metadata(scene.at("secret/file"))?.permissions().readonly();
    deeds.push(("chmod", if is_changed { Ok(0) } else { Err(Errno::EPERM) }));
    Ok(deeds)
}

fn a_folder_that_races_with_a_link(scene: &Scene<'_>) -> Result<Deeds> {
    let asker = Asker::new(scene, &[])?;
    while_flipping(scene, || {
        let deeds = asker.via(asker.work, &["flip"], |flip| {
            let deeds = asker.each([("stat", Request::Stat(at(flip, "file")))]);
            must(call!(asker.probe, __NR_close, flip)).and(deeds)
        })?;
        Ok(deeds[0].1)
    })
}

fn the_neighbour_of_a_granted_file(scene: &Scene<'_>) -> Result<Deeds> {
    let asker = Asker::new(scene, &[])?;
    let lone = scene.handle(&asker.probe, "lone/granted")?;
    must(asker.ask(Request::Open(at(lone, "granted"), O_RDWR, 0))?)?;
    let folder = asker.each([
        ("open the folder", Request::Open(at(lone, "."), O_RDONLY, 0)),
        ("open the folder afresh", Request::Open(at(lone, ""), O_RDONLY, 0)),
        ("remove the granted file", Request::Remove(at(lone, "granted"), false)),
    ])?;
    Ok([folder, asker.reach(at(lone, "file"))?].concat())
}

fn a_folder_under_a_tmpfs(scene: &Scene<'_>) -> Result<Deeds> {
    let asker = Asker::new(scene, &[])?;
    asker.via(asker.work, &["private"], |private| asker.reach(at(private, "file")))
}

fn a_read_only_folder(scene: &Scene<'_>) -> Result<Deeds> {
    let asker = Asker::new(scene, &[])?;
    let shelf = scene.handle(&asker.probe, "shelf")?;
    let opened = must(asker.ask(Request::Open(at(shelf, "file"), O_RDONLY, 0))?)?;
    Ok([asker.change(at(opened, ""), "first")?, asker.spoil(at(shelf, "file"))?].concat())
}

fn a_read_only_folder_in_a_writable_one(scene: &Scene<'_>) -> Result<Deeds> {
    let asker = Asker::new(scene, &[])?;
    let by_its_own = asker.change(at(scene.handle(&asker.probe, "work/.git")?, "file"), "first")?;
    Ok([by_its_own, asker.via(asker.work, &[".git"], |git| asker.spoil(at(git, "file")))?].concat())
}

fn a_read_only_file_in_a_writable_folder(scene: &Scene<'_>) -> Result<Deeds> {
    let asker = Asker::new(scene, &[])?;
    asker.spoil(at(asker.work, "settings"))
}

fn moving_a_read_only_folder_aside(scene: &Scene<'_>) -> Result<Deeds> {
    let asker = Asker::new(scene, &[])?;
    asker.each([
        ("move it", Request::Rename(at(asker.work, ".git"), at(asker.work, "one"), 0)),
        ("move its parent", Request::Rename(at(asker.work, "outer"), at(asker.work, "other"), 0)),
    ])
}

/// A namespace ends with its last process, and its covers with it. The cell can stop the launcher, so that the broker goes
/// on, and leave requests queued. To make that no race, the test sends the request with the cell's descriptors.
fn a_request_that_outlives_the_cell(scene: &Scene<'_>) -> Result<Deeds> {
    let asker = Asker::new(scene, &[])?;
    let truncate = |folder| Request::Open(at(folder, "settings"), O_WRONLY | O_TRUNC, 0);
    let Some(link) = asker.link.as_ref().map(RefCell::borrow) else {
        return asker.each([("truncate", truncate(asker.work))]);
    };
    let cell = asker.probe.cell()?;
    let take = |number: u64| {
        let taken = pidfd_getfd(&cell, number.try_into()?, PidfdGetfdFlags::empty());
        taken.map_err(|_| anyhow!(Skip("this machine does not let a test copy its child's descriptors")))
    };
    let (lane, work) = (take(link.lanes[0].0.into())?, take(asker.work)?);
    asker.probe.end_only(&cell)?;

    let ticket = link.tickets.iter().find(|(handle, _)| u64::from(handle.0) == asker.work);
    let request = truncate(ticket.map_or(ATTACHED[0].0, |(_, ticket)| ticket.0).into());
    let (request, mut head) = (postcard::to_allocvec(&request).map_err(|error| anyhow!("{error}"))?, [0; REPLY_HEAD]);
    set_socket_timeout(&lane, Timeout::Recv, Some(TIME_LIMIT))?;
    wire::send(lane.as_fd(), [&request, &[]], &[work.as_fd()], SendFlags::empty())?;
    ensure!(wire::receive(lane.as_fd(), [&mut head, &mut []])?.length == REPLY_HEAD, "the broker has gone");
    let outcome: Outcome = postcard::from_bytes(&head).map_err(|error| anyhow!("{error}"))?;
    Ok(vec![("truncate", outcome.map(|_| 0).map_err(Errno::from_raw))])
}

fn a_stream(scene: &Scene<'_>) -> Result<Deeds> {
    let asker = Asker::new(scene, &[])?;
    Ok([asker.each([("read", Request::Open(at(2, ""), O_RDONLY, 0))])?, asker.change(at(2, ""), "linked")?].concat())
}

/// Opens a file to read, by its name and afresh.
fn read(asker: &Asker, folder: u64, name: &str) -> Result<Deeds> {
    let open = |how, place| asker.each([(how, Request::Open(place, O_RDONLY | O_NOCTTY, 0))]);
    Ok([open("read", at(folder, name))?, asker.via(folder, &[name], |file| open("read afresh", at(file, "")))?]
        .concat())
}

fn a_terminal_in_a_granted_root(scene: &Scene<'_>) -> Result<Deeds> {
    let ((name, _master), asker) = (new_terminal(scene)?, Asker::new(scene, &["--ro", "/:/host"])?);
    asker.via(scene.host_root(&asker.probe)?, &["dev", "pts"], |folder| read(&asker, folder, &name))
}

/// The broker is outside the cell's Landlock rules and user namespace, which keep the cell itself from these files.
fn memory_in_a_granted_proc(scene: &Scene<'_>) -> Result<Deeds> {
    let (bystander, asker) = (scene.bystander()?, Asker::new(scene, &["--ro", "/proc"])?);
    // Linux would refuse a reader that has fewer capabilities, or with Yama one that was not invited.
    must(call!(bystander, __NR_capset, [u64::from(_LINUX_CAPABILITY_VERSION_3)], [0; 3]))?;
    let _ = call!(bystander, __NR_prctl, prctl::PR_SET_PTRACER, -1);
    let deeds = asker.via(scene.handle(&asker.probe, "/proc")?, &[&bystander.id().to_string()], |process| {
        must(asker.ask(Request::Open(at(process, "status"), O_RDONLY, 0))?)?;
        Ok([read(&asker, process, "mem")?, read(&asker, process, "environ")?].concat())
    })?;
    if_linux_allows(scene, deeds)
}

fn a_file_that_is_not_trusted(scene: &Scene<'_>) -> Result<Deeds> {
    let path = scene.at("secret/file");
    Asker::new(scene, &[])?.each([("read", Request::OpenTrusted(path.as_os_str().as_encoded_bytes()))])
}

fn other_addresses(scene: &Scene<'_>) -> Result<Deeds> {
    let listen = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let (granted, other) = (listen()?, listen()?);
    let asker = Asker::new(scene, &["--connect", &granted.local_addr()?.to_string()])?;
    let ask = |request| asker.ask_about(Some(tcp_socket(&asker.probe)?), Request::Socket(request));
    must(ask(SocketRequest::Connect(granted.local_addr()?.into()))?.or_else(under_way))?;
    let mut deeds = vec![
        ("connect", ask(SocketRequest::Connect(other.local_addr()?.into()))?.or_else(under_way)),
        ("listen", ask(SocketRequest::Listen(1))?),
    ];
    // Linux gives the port back at once, since nothing has connected to it.
    let free = listen()?.local_addr()?;
    deeds.push(("bind", ask(SocketRequest::Bind(free.into()))?.or_else(taken_meanwhile)));
    deeds.extend(Asker::new(scene, &[])?.each([("UDP with no grant", Request::DatagramSocket(Family::V4))])?);
    Ok(deeds)
}

/// Counts a `bind` that reached Linux, and failed only because another test had taken the port.
fn taken_meanwhile(error: Errno) -> Reply {
    if error == Errno::EADDRINUSE { Ok(0) } else { Err(error) }
}

fn the_clock_of_another_process(scene: &Scene<'_>) -> Result<Deeds> {
    let bystander = scene.bystander()?;
    let time = |thread| Request::Time { process: bystander.id(), thread };
    Asker::new(scene, &[])?.each([("the process", time(None)), ("its thread", time(Some(bystander.id())))])
}

fn a_signal_to_another_process(scene: &Scene<'_>) -> Result<Deeds> {
    let (bystander, asker) = (scene.bystander()?, Asker::new(scene, &[])?);
    let signal = |id| Request::Signal { process: id, thread: id, signal: SIGURG };
    asker.each([("a bystander", signal(bystander.id())), ("the launcher", signal(asker.probe.id()))])
}
