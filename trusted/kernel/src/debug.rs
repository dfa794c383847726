//! Takes orders from `cloister exec` and `cloister gdb`. A private enclave's measurement rules that out.

use cloister_boot::debug::{Job, News, Order, Session};
use cloister_boot::{Program, STATUS_FAILED, frame};
use cloister_hostcall::Handle;
use cloister_hostcall::sockets::Family;
use cloister_hostcall::streams::Position;
use cloister_hostcall::system::{Clock, Watched};
use cloister_platform::{ThreadBody, ThreadId};

use crate::attestation::merge_variables;
use crate::file::{Fd, OpenFile, Options, Sink, Source};
use crate::fs::{self, FsContext, How, Path};
use crate::host::OwnedHandle;
use crate::line::Line;
use crate::log::shown;
use crate::prelude::*;
use crate::process::Pid;
use crate::signal::Signal;
use crate::stream::host_stream;
use crate::task::Departure;

/// How long to wait after the host has refused a connection, as when it has no descriptor left.
const PAUSE: Duration = Duration::from_millis(100);
/// How long a client may take over its order. The others wait meanwhile.
const PATIENCE: Duration = Duration::from_secs(5);
/// The most sessions that may have sent streams and no job.
const MAX_SESSIONS: usize = 64;

/// The connections that wait for a process to end.
#[derive(Default)]
pub struct Clients(Mutex<BTreeMap<Pid, OwnedHandle>>);

impl Kernel {
    /// Tells the client that started a process, if one did, of its end.
    pub(crate) fn tell_client(&self, process: Pid, status: u8) {
        let client = self.clients.0.lock().remove(&process);
        client.iter().for_each(|client| self.answer(client, &News::Ended(status)));
    }

    /// A connection is sent so little that it always has room.
    fn answer(&self, client: &OwnedHandle, news: &News) {
        let _ = self.host.write(client.get(), Position::Stream, &frame::encode(news).unwrap_or_default());
    }
}

struct Server {
    kernel: &'static Kernel,
    /// How the first process started.
    first: Program,
    fs: FsContext,
    streams: BTreeMap<Session, Vec<OwnedHandle>>,
}

/// Starts the thread that serves `listener`. `task` is the first process, which is about to run `first`.
pub fn listen(task: &Task, listener: Handle, first: Program) -> Result<()> {
    let (kernel, fs) = (task.kernel, task.fs().duplicate());
    let (server, thread) = (Server { kernel, first, fs, streams: BTreeMap::new() }, kernel.platform.reserve_thread()?);
    let founder = |_| -> ThreadBody { Box::new(move |_| server.serve(listener, thread)) };
    kernel.platform.spawn(thread, Box::new(founder))
}

impl Server {
    fn serve(mut self, listener: Handle, sleeper: ThreadId) {
        let host = self.kernel.host;
        loop {
            match host.accept(listener, Family::V4) {
                Ok((client, _)) => {
                    let deadline = Some(host.now(Clock::Monotonic).saturating_add(PATIENCE));
                    if let Some(order) = (Line { host, socket: client.get(), sleeper, deadline }).receive() {
                        self.obey(order, client);
                    }
                }
                Err(Errno::EAGAIN) => host.park(sleeper, None, &mut [Watched::new(listener, Events::IN)]),
                Err(_) => host.park(sleeper, Some(PAUSE), &mut []),
            }
        }
    }

    fn obey(&mut self, order: Order, client: OwnedHandle) {
        let kernel = self.kernel;
        match order {
            Order::Stream(session) => {
                if self.streams.len() == MAX_SESSIONS && !self.streams.contains_key(&session) {
                    self.streams.pop_first();
                }
                self.streams.entry(session).or_default().push(client);
            }
            Order::Start(session, job) => {
                let streams = self.streams.remove(&session).unwrap_or_default();
                let program = match job {
                    Job::Run { .. } => self.first.clone(),
                    Job::Show(_) => Program { uid: 0, ..self.first.clone() },
                };
                // If it fails, the client sees its connection close.
                let _ = kernel.start(&program.clone(), self.fs.duplicate(), move |task| {
                    work(&task, client, streams, job, program);
                    task.run();
                });
            }
            Order::Signal(group, signal) => {
                Signal::new(signal.into()).into_iter().for_each(|signal| kernel.signal_group(group, signal));
            }
            Order::Locate(id) => {
                let news = match kernel.processes.thread(id).map(|thread| kernel.platform.host_thread(thread.runner)) {
                    Some(Some(thread)) => News::Thread(thread),
                    Some(None) => {
                        News::Failed("it is in an enclave; run the application with --platform direct".into())
                    }
                    None => News::Failed("there is no such process; `cloister exec -- ls /proc` lists them".into()),
                };
                kernel.answer(&client, &news);
            }
        }
    }
}

/// Sets a new process on its way.
fn work(task: &Task, client: OwnedHandle, streams: Vec<OwnedHandle>, job: Job, first: Program) {
    // The client reads the streams only once it has heard this.
    task.kernel.answer(&client, &News::Started(task.process.id));
    let departure = open_streams(task, streams).and_then(|()| match job {
        Job::Run { command, variables } => {
            let (path, environment) = (command.first().cloned(), merge_variables(&first.environment, &variables));
            let program = Program { path: path.unwrap_or_default(), arguments: command, environment, ..first };
            crate::boot::find(task, &program, true).map(Departure::Exec)
        }
        Job::Show(path) => {
            let unreadable = |error| (STATUS_FAILED, format!("cannot read {}: {error}", shown(&path)));
            show(task, &path).map(|()| Departure::Exit(0)).map_err(unreadable)
        }
    });
    task.depart(departure.unwrap_or_else(|(status, reason)| {
        task.kernel.answer(&client, &News::Failed(reason));
        Departure::Exit(status)
    }));
    task.kernel.clients.0.lock().insert(task.process.id, client);
}

fn open_streams(task: &Task, streams: Vec<OwnedHandle>) -> Result<(), (u8, String)> {
    let open = |(index, (stream, flags))| {
        task.files().replace(index, OpenFile::boxed(None, host_stream(task, stream, flags)?, flags), false);
        Ok(())
    };
    let mut streams = streams.into_iter().zip([linux::O_RDONLY, linux::O_WRONLY, linux::O_WRONLY]).enumerate();
    streams.try_for_each(open).map_err(|error: Errno| (STATUS_FAILED, format!("cannot use the streams: {error}")))
}

fn show(task: &Task, path: &[u8]) -> Result<()> {
    let (file, out) = (fs::open(task, Path::new(path), How { flags: linux::O_RDONLY, mode: 0 })?, task.file(Fd(1))?);
    // A new thread starts as if it had been signalled, which would end its first wait for the client.
    task.process.crew.lock().review(&task.thread);
    let mut buffer = vec![0; 64 << 10];
    while let count @ 1.. = file.read(task, &mut Sink::kernel(&mut buffer[..]), Options::default())? {
        let mut source = Source::kernel(&buffer[..count]);
        while source.remaining() > 0 {
            out.write(task, &mut source, Options::default())?;
        }
    }
    Ok(())
}
