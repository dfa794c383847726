//! Reports and keys.

use crate::{Attributes, Measurement, MiscSelect};

/// What EGETKEY gives. It must be aligned to 16 bytes.
pub type Key = [u8; 16];
/// What an enclave says in a report. EREPORT needs it aligned to 128 bytes.
pub type ReportData = [u8; 64];

structure! {
    /// The part of a [`Report`] that its MAC covers.
    pub struct ReportBody {
        pub cpu_svn: [u8; 16],
        pub misc_select: MiscSelect,
        pub cet_attributes: u8,
        pub reserved1: [u8; 11],
        pub isv_ext_prod_id: [u8; 16],
        pub attributes: Attributes,
        pub mr_enclave: Measurement,
        pub reserved2: [u8; 32],
        pub mr_signer: Measurement,
        pub reserved3: [u8; 32],
        pub config_id: [u8; 64],
        pub isv_prod_id: u16,
        pub isv_svn: u16,
        pub config_svn: u16,
        pub reserved4: [u8; 42],
        pub isv_family_id: [u8; 16],
        pub report_data: ReportData,
    }
}

structure! {
    /// REPORT. EREPORT needs it aligned to 512 bytes.
    pub struct Report {
        pub body: ReportBody,
        /// What the target puts in its request for the report key.
        pub key_id: [u8; 32],
        /// AES-128-CMAC of the body, under the target's report key.
        pub mac: [u8; 16],
    }
}

structure! {
    /// TARGETINFO: the enclave that can check a report.
    #[repr(align(512))]
    pub struct TargetInfo {
        pub measurement: Measurement,
        pub attributes: Attributes,
        pub cet_attributes: u8,
        pub reserved1: u8,
        pub config_svn: u16,
        pub misc_select: MiscSelect,
        pub reserved2: [u8; 8],
        pub config_id: [u8; 64],
        pub reserved3: [u8; 384],
    }
}

impl From<&ReportBody> for TargetInfo {
    /// Names the enclave that made a report.
    fn from(report: &ReportBody) -> Self {
        Self {
            measurement: report.mr_enclave,
            attributes: report.attributes,
            cet_attributes: report.cet_attributes,
            config_svn: report.config_svn,
            misc_select: report.misc_select,
            config_id: report.config_id,
            ..Self::default()
        }
    }
}

numbered! {
    /// KEYNAME.
    pub enum KeyName: u16 {
        EinitToken = 0,
        Provision = 1,
        ProvisionSeal = 2,
        Report = 3,
        Seal = 4,
    }
}

flags! {
    /// KEYPOLICY: what a sealing key depends on. All but the first two need [`KSS`](crate::AttributeFlags::KSS).
    pub struct KeyPolicy: u16 {
        /// The enclave's measurement.
        const MRENCLAVE = 1;
        /// Its signer.
        const MRSIGNER = 1 << 1;
        /// Not its product id.
        const NO_ISV_PROD_ID = 1 << 2;
        /// Its configuration's id and version.
        const CONFIG_ID = 1 << 3;
        /// Its family.
        const ISV_FAMILY_ID = 1 << 4;
        /// Its extended product id.
        const ISV_EXT_PROD_ID = 1 << 5;
    }
}

structure! {
    /// KEYREQUEST.
    #[repr(align(512))]
    pub struct KeyRequest {
        /// A [`KeyName`].
        pub key_name: u16,
        pub key_policy: KeyPolicy,
        pub isv_svn: u16,
        pub reserved1: [u8; 2],
        pub cpu_svn: [u8; 16],
        pub attribute_mask: Attributes,
        pub key_id: [u8; 32],
        pub misc_mask: MiscSelect,
        pub config_svn: u16,
        pub reserved2: [u8; 434],
    }
}
