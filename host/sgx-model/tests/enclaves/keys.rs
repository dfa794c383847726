//! EREPORT and EGETKEY.

use cmac::{Cmac, KeyInit, Mac};

use crate::rig::*;

const OUT: u64 = DATA + 1024;
type Change<T> = fn(&mut T);

fn report(rig: &Rig, target: &TargetInfo) -> Report {
    rig.write(DATA, target);
    rig.write(DATA + 512, &[9_u8; 64]);
    assert_eq!(rig.leaf(Leaf::EReport, [DATA, DATA + 512, OUT]), Ok(0));
    rig.read(OUT)
}

fn request(rig: &Rig, request: &KeyRequest) -> Result<u64, Exception> {
    rig.write(DATA, request);
    rig.leaf(Leaf::EGetKey, [DATA, OUT, 0])
}

fn key(rig: &Rig, asked: &KeyRequest) -> Key {
    assert_eq!(request(rig, asked), Ok(0));
    rig.read(OUT)
}

fn verifies(rig: &Rig, report: &Report) -> bool {
    let key =
        key(rig, &KeyRequest { key_name: KeyName::Report as u16, key_id: report.key_id, ..KeyRequest::default() });
    Cmac::<aes::Aes128>::new(&key.into()).chain_update(report.body.as_bytes()).verify_slice(&report.mac).is_ok()
}

fn seal(key_policy: KeyPolicy) -> KeyRequest {
    KeyRequest { key_name: KeyName::Seal as u16, key_policy, isv_svn: 3, ..KeyRequest::default() }
}

fn other_code(plan: &mut Plan) {
    plan.pages[3].contents.0[100] = 1;
}

#[test]
fn a_report_describes_the_enclave() {
    let plan = Plan::default();
    let body = report(&plan.build(), &TargetInfo::default()).body;
    let expected = ReportBody {
        cpu_svn: [1; _],
        misc_select: MiscSelect::EXINFO,
        attributes: Attributes { flags: AttributeFlags::INIT | AttributeFlags::MODE64BIT, xfrm: XFRM_LEGACY },
        mr_enclave: plan.measurement(),
        mr_signer: cloister_builder::signer(&plan.signed()),
        isv_prod_id: 7,
        isv_svn: 3,
        report_data: [9; _],
        ..ReportBody::default()
    };
    assert_eq!(body, expected);
}

#[test]
fn only_the_target_on_the_same_machine_can_check_a_report() {
    let (sender, receiver) = (Plan::with(other_code).build(), Rig::new());
    let target = TargetInfo::from(&report(&receiver, &TargetInfo::default()).body);
    let mut sent = report(&sender, &target);
    assert!(verifies(&receiver, &sent));
    let others: [Change<Plan>; 4] = [
        other_code,
        |plan| plan.settings.secret[31] = 1,
        |plan| plan.secs.attributes.flags |= AttributeFlags::DEBUG,
        |plan| plan.secs.misc_select = MiscSelect::empty(),
    ];
    assert!(others.into_iter().all(|other| !verifies(&Plan::with(other).build(), &sent)));
    sent.body.report_data[0] ^= 1;
    assert!(!verifies(&receiver, &sent));
}

#[test]
fn a_target_has_no_reserved_bit() {
    let rig = Rig::new();
    for (byte, expected) in [(47, Ok(0)), (48, GP), (49, GP), (56, GP), (127, Ok(0)), (128, GP), (511, GP)] {
        let mut target = TargetInfo::default();
        target.as_mut_bytes()[byte] = 1;
        rig.write(DATA, &target);
        assert_eq!(rig.leaf(Leaf::EReport, [DATA, DATA + 512, OUT]), expected, "{byte}");
    }
}

#[test]
fn a_sealing_key_follows_its_policy() {
    let keys = |change: Change<Plan>| {
        let rig = Plan::with(change).build();
        [KeyPolicy::MRENCLAVE, KeyPolicy::MRSIGNER].map(|policy| key(&rig, &seal(policy)))
    };
    let first = keys(|_| ());
    let kept = |change| {
        let other = keys(change);
        [other[0] == first[0], other[1] == first[1]]
    };
    assert_eq!(kept(|_| ()), [true, true]);
    assert_eq!(kept(other_code), [false, true]);
    assert_eq!(kept(|plan| plan.sigstruct.isv_svn = 4), [true, true]);
    assert_eq!(kept(|plan| plan.secs.misc_select = MiscSelect::empty()), [true, true]);
    assert_eq!(kept(|plan| plan.sigstruct.isv_prod_id = 8), [false, false]);
    assert_eq!(kept(|plan| plan.secs.attributes.flags |= AttributeFlags::DEBUG), [false, false]);
    assert_eq!(kept(|plan| plan.settings.secret[0] = 1), [false, false]);
}

#[test]
fn each_field_of_a_request_changes_the_key() {
    let rig = Rig::new();
    let changes: [Change<KeyRequest>; 8] = [
        |_| (),
        |asked| asked.key_policy |= KeyPolicy::MRSIGNER,
        |asked| asked.isv_svn = 2,
        |asked| asked.cpu_svn[15] = 1,
        |asked| asked.attribute_mask.flags = AttributeFlags::KSS,
        |asked| asked.attribute_mask.xfrm = 4,
        |asked| asked.key_id[31] = 1,
        |asked| asked.misc_mask = MiscSelect::EXINFO,
    ];
    let keys = changes.map(|change| {
        let mut asked = seal(KeyPolicy::MRENCLAVE);
        change(&mut asked);
        key(&rig, &asked)
    });
    assert_eq!(std::collections::BTreeSet::from(keys).len(), keys.len());
}

#[test]
fn key_separation_adds_inputs() {
    let sealed = |policy, change: Change<Plan>| {
        let mut plan = Plan::with(change);
        plan.secs.attributes.flags |= AttributeFlags::KSS;
        key(&plan.build(), &seal(policy | KeyPolicy::MRSIGNER))
    };
    let matters = |policy, change| sealed(policy, change) != sealed(policy, |_| ());
    let inputs: [(_, Change<Plan>); 3] = [
        (KeyPolicy::CONFIG_ID, |plan| plan.secs.config_id[0] = 1),
        (KeyPolicy::ISV_FAMILY_ID, |plan| plan.sigstruct.isv_family_id[0] = 1),
        (KeyPolicy::ISV_EXT_PROD_ID, |plan| plan.sigstruct.isv_ext_prod_id[0] = 1),
    ];
    for (policy, change) in inputs {
        assert!(matters(policy, change) && !matters(KeyPolicy::empty(), change));
    }
    assert!(!matters(KeyPolicy::NO_ISV_PROD_ID, |plan| plan.sigstruct.isv_prod_id = 8));
}

#[test]
fn a_request_is_checked() {
    let rig = Rig::new();
    let with = |change: Change<KeyRequest>| {
        let mut asked = seal(KeyPolicy::MRSIGNER);
        change(&mut asked);
        request(&rig, &asked)
    };
    assert_eq!(with(|asked| asked.isv_svn = 4), Ok(ErrorCode::InvalidIsvSvn as u64));
    assert_eq!(with(|asked| asked.cpu_svn[7] = 2), Ok(ErrorCode::InvalidCpuSvn as u64));
    assert_eq!(with(|asked| asked.key_name = 5), Ok(ErrorCode::InvalidKeyName as u64));
    for name in [KeyName::EinitToken, KeyName::Provision, KeyName::ProvisionSeal] {
        let asked = KeyRequest { key_name: name as u16, ..KeyRequest::default() };
        assert_eq!(request(&rig, &asked), Ok(ErrorCode::InvalidAttribute as u64));
    }
    assert_eq!(with(|asked| asked.reserved2[0] = 1), GP);
    assert_eq!(with(|asked| asked.key_policy = KeyPolicy::from_bits_retain(64)), GP);
    assert_eq!(with(|asked| asked.key_policy = KeyPolicy::CONFIG_ID), GP);
    assert_eq!(with(|asked| asked.config_svn = 1), GP);
    assert_eq!(rig.read::<Key>(OUT), [0; _]);
    assert_eq!(with(|_| ()), Ok(0));
}

#[test]
fn operands_are_aligned_inside_and_allowed() {
    let rig = Rig::new();
    let (outside, read_only) =
        (rig.outside.wrapping_sub(rig.base), fault(rig.base + CONSTANT, PageFlags::W, PageFault::PRESENT));
    for operands in [[DATA + 256, DATA, OUT], [DATA, DATA + 64, OUT], [DATA, DATA, OUT + 256], [DATA, DATA, outside]] {
        assert_eq!(rig.leaf(Leaf::EReport, operands), GP);
    }
    assert_eq!(rig.leaf(Leaf::EReport, [DATA, DATA, CONSTANT]), read_only);
    assert_eq!(rig.leaf(Leaf::EReport, [TCS, DATA, OUT]), fault(rig.base + TCS, PageFlags::R, EPCM));
    for operands in [[DATA + 256, OUT, 0], [DATA, OUT + 8, 0], [outside, OUT, 0], [DATA, outside, 0]] {
        assert_eq!(rig.leaf(Leaf::EGetKey, operands), GP);
    }
    assert_eq!(rig.leaf(Leaf::EGetKey, [DATA, CONSTANT, 0]), read_only);
}
