//! Compares our definitions with Fortanix's `sgx-isa`. What that crate lacks is compared with the manual's tables.

use std::mem::offset_of;

use cloister_sgx_abi::*;
use sgx_isa as isa;
use zerocopy::{FromBytes, IntoBytes};

macro_rules! same_offsets {
    ($ours:ty, $theirs:ty: $($($field:ident).+ = $their_field:ident),*) => {
        assert_eq!(size_of::<$ours>(), <$theirs>::UNPADDED_SIZE);
        $(assert_eq!(offset_of!($ours, $($field).+), offset_of!($theirs, $their_field), stringify!($their_field));)*
    };
}

macro_rules! offsets {
    ($ours:ty: $($field:ident = $offset:literal),*) => {
        $(assert_eq!(offset_of!($ours, $field), $offset, stringify!($field));)*
    };
}

macro_rules! same_numbers {
    ($ours:ident, $theirs:ident: $($name:ident = $their_name:ident),*) => {
        $(assert_eq!($ours::from_raw(isa::$theirs::$their_name as _), Some($ours::$name));)*
    };
}

macro_rules! same_bits {
    ($ours:ident, $theirs:ident: $($name:ident = $their_name:ident),*) => {
        $(assert_eq!(u64::from($ours::$name.bits()), u64::from(isa::$theirs::$their_name.bits()));)*
    };
}

#[test]
fn structures_have_the_same_layout() {
    same_offsets!(Attributes, isa::Attributes: flags = flags, xfrm = xfrm);
    same_offsets!(Secs, isa::Secs: size = size, base = baseaddr, ssa_frame_size = ssaframesize,
        misc_select = miscselect, reserved1 = _reserved1, attributes = attributes, mr_enclave = mrenclave,
        reserved2 = _reserved2, mr_signer = mrsigner, reserved3 = _reserved3, isv_prod_id = isvprodid, isv_svn = isvsvn,
        config_svn = padding);
    same_offsets!(Tcs, isa::Tcs: state = _reserved1, flags = flags, ossa = ossa, cssa = cssa, nssa = nssa,
        oentry = oentry, aep = _reserved2, ofs_base = ofsbasgx, ogs_base = ogsbasgx, fs_limit = fslimit,
        gs_limit = gslimit, reserved = _reserved3);
    same_offsets!(SecInfo, isa::Secinfo: flags = flags);
    same_offsets!(SigStruct, isa::Sigstruct: header = header, vendor = vendor, date = date, header2 = header2,
        sw_defined = swdefined, reserved1 = _reserved1, modulus = modulus, exponent = exponent, signature = signature,
        misc_select = miscselect, misc_mask = miscmask, cet_attributes = cet_attributes,
        cet_attributes_mask = cet_attributes_mask, reserved2 = _reserved2, isv_family_id = isvfamilyid,
        attributes = attributes, attribute_mask = attributemask, enclave_hash = enclavehash, reserved3 = _reserved3,
        isv_ext_prod_id = isvextprodid, isv_prod_id = isvprodid, isv_svn = isvsvn, reserved4 = _reserved4, q1 = q1,
        q2 = q2);
    same_offsets!(Report, isa::Report: body.cpu_svn = cpusvn, body.misc_select = miscselect,
        body.cet_attributes = cet_attributes, body.reserved1 = _reserved1, body.isv_ext_prod_id = isvextnprodid,
        body.attributes = attributes, body.mr_enclave = mrenclave, body.reserved2 = _reserved2,
        body.mr_signer = mrsigner, body.reserved3 = _reserved3, body.config_id = configid, body.isv_prod_id = isvprodid,
        body.isv_svn = isvsvn, body.config_svn = configsvn, body.reserved4 = _reserved4,
        body.isv_family_id = isvfamilyid, body.report_data = reportdata, key_id = keyid, mac = mac);
    assert_eq!(size_of::<ReportBody>(), isa::Report::TRUNCATED_SIZE);
    same_offsets!(TargetInfo, isa::Targetinfo: measurement = measurement, attributes = attributes,
        cet_attributes = _reserved1, misc_select = miscselect, reserved2 = _reserved2);
    same_offsets!(KeyRequest, isa::Keyrequest: key_name = keyname, key_policy = keypolicy, isv_svn = isvsvn,
        reserved1 = _reserved1, cpu_svn = cpusvn, attribute_mask = attributemask, key_id = keyid, misc_mask = miscmask,
        config_svn = _reserved2);
}

#[test]
fn operands_have_the_same_alignment() {
    assert_eq!(align_of::<SecInfo>(), align_of::<isa::Secinfo>());
    assert_eq!(align_of::<TargetInfo>(), align_of::<isa::Targetinfo>());
    assert_eq!(align_of::<KeyRequest>(), align_of::<isa::Keyrequest>());
    assert_eq!(align_of::<Aligned<Report>>(), align_of::<isa::Report>());
}

#[test]
fn constants_are_the_same() {
    same_numbers!(Leaf, Enclu: EReport = EReport, EGetKey = EGetkey, EEnter = EEnter, EResume = EResume, EExit = EExit,
        EAccept = EAccept, EModPe = EModpe, EAcceptCopy = EAcceptcopy);
    same_numbers!(ErrorCode, ErrorCode: InvalidSigStruct = InvalidSigStruct, InvalidAttribute = InvalidAttribute,
        InvalidMeasurement = InvalidMeasurement, PageConflict = Lockfail, InvalidSignature = InvalidSignature,
        NotTracked = NotTracked, ChildPresent = ChildPresent, EnclaveActive = EnclaveAct,
        InvalidEinitToken = InvalidEinitToken, PreviousTrackIncomplete = PrevTrkIncmpl,
        PageAttributesMismatch = PageAttributesMismatch, PageNotModifiable = PageNotModifiable,
        InvalidCpuSvn = InvalidCpusvn, InvalidIsvSvn = InvalidIsvsvn, UnmaskedEvent = UnmaskedEvent,
        InvalidKeyName = InvalidKeyname);
    same_numbers!(PageType, PageType: Secs = Secs, Tcs = Tcs, Regular = Reg, VersionArray = Va, Trim = Trim);
    same_numbers!(KeyName, Keyname: EinitToken = Einittoken, Provision = Provision, ProvisionSeal = ProvisionSeal,
        Report = Report, Seal = Seal);
    same_bits!(AttributeFlags, AttributesFlags: INIT = INIT, DEBUG = DEBUG, MODE64BIT = MODE64BIT,
        PROVISION_KEY = PROVISIONKEY, EINIT_TOKEN_KEY = EINITTOKENKEY, CET = CET, KSS = KSS);
    same_bits!(PageFlags, SecinfoFlags: R = R, W = W, X = X, PENDING = PENDING, MODIFIED = MODIFIED, PR = PR);
    same_bits!(MiscSelect, Miscselect: EXINFO = EXINFO);
    same_bits!(TcsFlags, TcsFlags: DEBUG_OPT_IN = DBGOPTIN);
    same_bits!(KeyPolicy, Keypolicy: MRENCLAVE = MRENCLAVE, MRSIGNER = MRSIGNER);
    let tags = [ECREATE_TAG, EADD_TAG, EEXTEND_TAG].map(u64::from_le_bytes);
    assert_eq!(tags, [isa::MEAS_ECREATE, isa::MEAS_EADD, isa::MEAS_EEXTEND]);
    assert_eq!([SigStruct::HEADER, SigStruct::HEADER2], [isa::SIGSTRUCT_HEADER1, isa::SIGSTRUCT_HEADER2]);
}

#[test]
fn secinfo_has_the_same_bytes() {
    let flags = isa::SecinfoFlags::from(isa::PageType::Trim) | isa::SecinfoFlags::MODIFIED;
    let theirs = isa::Secinfo { flags, ..Default::default() };
    assert_eq!(SecInfo::new(PageType::Trim, PageFlags::MODIFIED).as_bytes(), AsRef::<[u8]>::as_ref(&theirs));
}

#[test]
fn the_same_bytes_are_signed() {
    let bytes: Vec<u8> = (0..251).cycle().take(size_of::<SigStruct>()).collect();
    let theirs = isa::Sigstruct::try_copy_from(&bytes).unwrap();
    assert_eq!(SigStruct::read_from_bytes(&bytes).unwrap().signed_parts(), <[_; 2]>::from(theirs.signature_data()));
}

#[test]
fn the_rest_is_as_the_manual_says() {
    offsets!(Secs: config_id = 192, reserved4 = 262);
    offsets!(TargetInfo: config_svn = 50, config_id = 64, reserved3 = 128);
    offsets!(KeyRequest: reserved2 = 78);
    offsets!(GprSgx: rax = 0, rcx = 8, rdx = 16, rbx = 24, rsp = 32, rbp = 40, rsi = 48, rdi = 56, r8 = 64, r9 = 72,
        r10 = 80, r11 = 88, r12 = 96, r13 = 104, r14 = 112, r15 = 120, rflags = 128, rip = 136, ursp = 144, urbp = 152,
        exit_info = 160, fs_base = 168, gs_base = 176);
    offsets!(ExInfo: address = 0, error_code = 8);
    assert_eq!([size_of::<GprSgx>(), size_of::<ExInfo>()], [184, 16]);
    assert_eq!(ExitInfo::new(vector::BREAKPOINT, ExitType::Software).bits, 0x8000_0603);
    assert_eq!([0x8000_030e, 0x30e].map(|bits| ExitInfo { bits }.vector()), [Some(vector::PAGE), None]);
}
