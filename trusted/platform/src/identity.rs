//! What a platform that measures the application can do in its name.

pub use cloister_boot::volume::SealedTo;

/// Names the enclave that can check a report: SGX's TARGETINFO.
pub type Target = [u8; 512];
/// What an application says in a report.
pub type ReportData = [u8; 64];
/// Picks one of the keys of an identity. It is no secret, and is stored beside what the key seals.
pub type Label = [u8; 50];

/// The application, as the processor knows it.
pub trait Identity: Sync {
    /// What another enclave needs to make a report for this one.
    fn target(&self) -> Target;

    /// A report that `target` can check: SGX's REPORT. There is none for data that the platform keeps for its own reports.
    fn report(&self, target: &Target, data: &ReportData) -> Option<[u8; 432]>;

    /// The label with this `name` at today's security versions, the application's and the processor's.
    fn label(&self, name: [u8; 32]) -> Label;

    /// A key that only this machine gives, and only to `holder`. There is none for a label of higher security versions.
    fn key(&self, holder: SealedTo, label: &Label) -> Option<[u8; 16]>;
}
