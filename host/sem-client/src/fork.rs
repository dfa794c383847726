//! Giving a child a session of its own, with its parent's open semaphores.

use cloister_sem_abi::local::Wish;
use cloister_sem_abi::{Grant, SessionId};
use rustix::fd::OwnedFd;

use crate::{Client, Error, Link, local};

/// The session of a child that is about to be forked. The parent drops it afterwards, whether or not there is a child.
pub struct Fork(Option<(Grant, OwnedFd)>);

impl Client {
    /// Prepares for `fork`. The child's session exists from now on, so the parent may close its semaphores or end at once.
    ///
    /// A child that comes without this, or for which it fails, joins at its first call and has nothing open.
    pub fn before_fork(&self) -> Result<Fork, Error> {
        let prepare = |parent| match &self.link {
            Link::Host(address, _) => address.ask(Wish::Fork, parent, 0).map(|it| (it.welcome.grant, it.connection)),
            Link::Attested(remote) => remote.attest(Some(parent)),
        };
        self.session.id().map(prepare).transpose().map(Fork)
    }

    /// Takes up that session, in the child.
    pub fn after_fork(&self, Fork(prepared): Fork) {
        let Some((grant, connection)) = prepared else { return };
        if let Link::Attested(remote) = &self.link {
            remote.adopt(connection);
        } else if local::exchange(connection, Wish::Claim, SessionId::default(), 0).is_err() {
            return;
        }
        self.session.start(&grant);
    }

    /// Gets a session for a child that was not prepared for.
    pub(crate) fn join_again(&self) -> Result<Grant, Error> {
        match &self.link {
            Link::Host(address, _) => {
                let welcome = address.join()?.welcome;
                if welcome.site.instance == self.instance() { Ok(welcome.grant) } else { Err(Error::Lost) }
            }
            Link::Attested(remote) => remote.attest(None).map(|(grant, connection)| {
                remote.adopt(connection);
                grant
            }),
        }
    }
}
