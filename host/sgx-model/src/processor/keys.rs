//! EREPORT and EGETKEY.

use aes::Aes128;
use cloister_sgx_abi::{
    AttributeFlags, Attributes, ErrorCode, Key, KeyName, KeyPolicy, KeyRequest, Measurement, MiscSelect, PageFlags,
    Report, ReportBody, TargetInfo,
};
use cmac::{Cmac, KeyInit, Mac};
use sha2::{Digest, Sha256};
use zerocopy::{FromZeros, Immutable, IntoBytes};

use super::{Epc, Exception, Failure, PageTables, Processor, ensure, is_zero, require};

/// The security version of each of this processor's parts.
pub const CPU_SVN: [u8; 16] = [1; 16];

/// What a key depends on, besides the machine's secret. The manual's padding is the same for every valid signature, and
/// its owner epoch and sealing fuses are part of the secret.
#[repr(C)]
#[derive(FromZeros, IntoBytes, Immutable)]
struct Dependencies {
    attributes: Attributes,
    attribute_mask: Attributes,
    misc_select: MiscSelect,
    misc_mask: u32,
    mr_enclave: Measurement,
    mr_signer: Measurement,
    key_id: [u8; 32],
    cpu_svn: [u8; 16],
    isv_family_id: [u8; 16],
    isv_ext_prod_id: [u8; 16],
    config_id: [u8; 64],
    key_name: u32,
    key_policy: u32,
    isv_prod_id: u16,
    isv_svn: u16,
    config_svn: u32,
}

impl Dependencies {
    fn of_report_key(target: &TargetInfo, key_id: [u8; 32]) -> Self {
        Self {
            key_name: KeyName::Report as u32,
            attributes: target.attributes,
            mr_enclave: target.measurement,
            key_id,
            cpu_svn: CPU_SVN,
            misc_select: target.misc_select,
            config_id: target.config_id,
            config_svn: target.config_svn.into(),
            ..Self::new_zeroed()
        }
    }
}

fn mac(key: &Key, bytes: &[u8]) -> [u8; 16] {
    Cmac::<Aes128>::new(key.into()).chain_update(bytes).finalize().into_bytes().into()
}

/// The libraries run `cpuid` when they are first used, and it may fault on a thread that runs enclave code.
pub fn detect_features() {
    core::hint::black_box(mac(&Key::default(), &Sha256::digest([])));
}

fn derive(secret: &[u8; 32], dependencies: &Dependencies) -> Key {
    let hash: [u8; 32] = Sha256::new().chain_update(secret).chain_update(dependencies.as_bytes()).finalize().into();
    let [key, _]: [Key; 2] = zerocopy::transmute!(hash);
    key
}

/// Whether the machine with this secret made `report` for `target`. The model's quoting enclave is no enclave, and asks this.
pub fn is_report_for(secret: &[u8; 32], target: &TargetInfo, report: &Report) -> bool {
    mac(&derive(secret, &Dependencies::of_report_key(target, report.key_id)), report.body.as_bytes()) == report.mac
}

impl<E: Epc> Processor<E> {
    fn check_operand(
        &self,
        tables: &impl PageTables,
        address: u64,
        alignment: u64,
        access: PageFlags,
    ) -> Result<(), Exception> {
        self.check_place(address, alignment)?;
        self.check(tables, address, access)
    }

    pub(super) fn ereport(
        &mut self,
        tables: &impl PageTables,
        target: u64,
        data: u64,
        out: u64,
    ) -> Result<(), Exception> {
        self.check_operand(tables, target, 512, PageFlags::R)?;
        let target: TargetInfo = self.load(target);
        // The first is reserved on a processor with no CET.
        let reserved = [&[target.cet_attributes, target.reserved1][..], &target.reserved2, &target.reserved3];
        require(reserved.into_iter().all(is_zero))?;
        self.check_operand(tables, data, 128, PageFlags::R)?;
        self.check_operand(tables, out, 512, PageFlags::W)?;
        let body = ReportBody { report_data: self.load(data), ..self.identity };
        // A real processor draws it at each reset.
        let key_id = Sha256::digest(self.secret).into();
        let key = derive(&self.secret, &Dependencies::of_report_key(&target, key_id));
        self.epc.write(out, Report { body, key_id, mac: mac(&key, body.as_bytes()) }.as_bytes());
        Ok(())
    }

    pub(super) fn egetkey(&mut self, tables: &impl PageTables, request: u64, out: u64) -> Result<(), Failure> {
        self.check_operand(tables, request, 512, PageFlags::R)?;
        self.check_operand(tables, out, 16, PageFlags::W)?;
        let request: KeyRequest = self.load(request);
        let policy = request.key_policy;
        require(is_zero(&request.reserved1) && is_zero(&request.reserved2) && KeyPolicy::all().contains(policy))?;
        let needs_kss = !(KeyPolicy::MRENCLAVE | KeyPolicy::MRSIGNER).contains(policy) || request.config_svn != 0;
        require(self.has(AttributeFlags::KSS) || !needs_kss)?;
        let key = derive(&self.secret, &self.dependencies(&request)?);
        self.epc.write(out, &key);
        Ok(())
    }

    fn dependencies(&self, request: &KeyRequest) -> Result<Dependencies, ErrorCode> {
        let (own, mask) = (&self.identity, request.attribute_mask);
        let name = KeyName::from_raw(request.key_name).ok_or(ErrorCode::InvalidKeyName)?;
        let privilege = match name {
            KeyName::Report => return Ok(Dependencies::of_report_key(&own.into(), request.key_id)),
            KeyName::Seal => AttributeFlags::empty(),
            KeyName::EinitToken => AttributeFlags::EINIT_TOKEN_KEY,
            KeyName::Provision | KeyName::ProvisionSeal => AttributeFlags::PROVISION_KEY,
        };
        ensure(self.has(privilege), ErrorCode::InvalidAttribute)?;
        ensure(request.cpu_svn.iter().zip(CPU_SVN).all(|(&asked, ours)| asked <= ours), ErrorCode::InvalidCpuSvn)?;
        ensure(request.isv_svn <= own.isv_svn, ErrorCode::InvalidIsvSvn)?;
        ensure(name != KeyName::Seal || request.config_svn <= own.config_svn, ErrorCode::InvalidIsvSvn)?;

        let flags = own.attributes.flags & (mask.flags | AttributeFlags::INIT | AttributeFlags::DEBUG);
        let mut key = Dependencies {
            key_name: name as u32,
            isv_prod_id: own.isv_prod_id,
            isv_svn: request.isv_svn,
            attributes: Attributes { flags, xfrm: own.attributes.xfrm & mask.xfrm },
            mr_signer: own.mr_signer,
            cpu_svn: request.cpu_svn,
            misc_select: own.misc_select & request.misc_mask,
            ..Dependencies::new_zeroed()
        };
        if name != KeyName::EinitToken {
            (key.attribute_mask, key.misc_mask) = (mask, !request.misc_mask.bits());
        }
        if matches!(name, KeyName::Seal | KeyName::EinitToken) {
            key.key_id = request.key_id;
        }
        let asks = |policy| request.key_policy.contains(policy);
        if matches!(name, KeyName::Seal | KeyName::ProvisionSeal) {
            key.key_policy = request.key_policy.bits().into();
            key.isv_family_id = included(asks(KeyPolicy::ISV_FAMILY_ID), own.isv_family_id);
            key.isv_ext_prod_id = included(asks(KeyPolicy::ISV_EXT_PROD_ID), own.isv_ext_prod_id);
            key.isv_prod_id = included(!asks(KeyPolicy::NO_ISV_PROD_ID), own.isv_prod_id);
            key.config_id = included(asks(KeyPolicy::CONFIG_ID), own.config_id);
            key.config_svn = included(asks(KeyPolicy::CONFIG_ID), request.config_svn.into());
        }
        if name == KeyName::Seal {
            key.mr_enclave = included(asks(KeyPolicy::MRENCLAVE), own.mr_enclave);
            key.mr_signer = included(asks(KeyPolicy::MRSIGNER), own.mr_signer);
        }
        Ok(key)
    }
}

fn included<T: FromZeros>(is_included: bool, value: T) -> T {
    if is_included { value } else { T::new_zeroed() }
}
