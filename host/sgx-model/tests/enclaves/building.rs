//! ECREATE, EADD, EEXTEND and EINIT.

use crate::rig::*;

#[test]
fn ecreate_checks_the_secs() {
    let (rig, good) = (Rig::open(&Settings::default()), Plan::default().secs);
    let changes: [fn(&mut Secs); 13] = [
        |secs| secs.attributes.xfrm = 1,
        |secs| secs.attributes.xfrm |= 1 << 3,
        |secs| secs.attributes.xfrm |= 1 << 62,
        |secs| secs.misc_select = MiscSelect::from_bits_retain(2),
        |secs| secs.ssa_frame_size = 0,
        |secs| secs.base = 1 << 50,
        |secs| secs.base = PAGE,
        |secs| secs.size = PAGE,
        |secs| secs.attributes.flags = AttributeFlags::empty(),
        |secs| secs.attributes.flags |= AttributeFlags::INIT,
        |secs| secs.attributes.flags |= AttributeFlags::CET,
        |secs| secs.reserved4[9] = 1,
        |secs| secs.config_svn = 1,
    ];
    for (index, change) in changes.into_iter().enumerate() {
        let mut secs = good;
        change(&mut secs);
        assert_eq!(rig.create(secs), Err(Errno::EIO), "change {index}");
    }
    assert_eq!(rig.create(Secs { size: 3 * PAGE, ..good }), Err(Errno::EINVAL));
    assert_eq!(rig.create(good), Ok(()));
    assert_eq!(rig.create(good), Err(Errno::EINVAL));
}

#[test]
fn pages_are_checked_as_they_are_added() {
    let (plan, good) = (Plan::default(), Page::new(FREE, PageType::Regular, PageFlags::RW, &[]));
    assert_eq!(Rig::open(&plan.settings).add(&good), Err(Errno::EINVAL));
    let rig = plan.load();
    let with = |kind, flags| rig.add(&Page { info: SecInfo::new(kind, flags), ..good.clone() });
    assert_eq!(with(PageType::Regular, PageFlags::W), Err(Errno::EINVAL));
    assert_eq!(with(PageType::Regular, PageFlags::RW | PageFlags::PENDING), Err(Errno::EINVAL));
    assert_eq!(with(PageType::Tcs, PageFlags::R), Err(Errno::EINVAL));
    assert_eq!(with(PageType::Trim, NONE), Err(Errno::EINVAL));
    assert_eq!(rig.add(&Page { offset: SIZE, ..good.clone() }), Err(Errno::EINVAL));
    assert_eq!(rig.add(&Page { offset: FREE + 1, ..good.clone() }), Err(Errno::EINVAL));
    assert_eq!(rig.add(&Page { offset: DATA, ..good.clone() }), Err(Errno::EBUSY));
    assert_eq!(rig.add(&Page::new(FREE, PageType::Tcs, NONE, &[1; 100])), Err(Errno::EIO));
    // None of those was measured.
    rig.init(&plan.signed()).unwrap();
    assert_eq!(rig.add(&good), Err(Errno::EINVAL));
    assert_eq!(plan.load().add(&good), Ok(()));
}

#[test]
fn one_request_adds_many_pages() {
    let contents: Vec<_> = (0..100).map(|index| Contents([index; _])).collect();
    let (mut plan, info) = (Plan::default(), SecInfo::new(PageType::Regular, PageFlags::RWX));
    let rig = plan.load();
    let (src, secinfo) = (address(&contents[0]), address(&info));
    let mut add =
        linux::AddPages { src, offset: FREE, length: 100 * PAGE, secinfo, flags: linux::PAGE_MEASURE, count: 0 };
    assert_eq!((rig.ioctl(&mut add), add.count), (Ok(()), 100 * PAGE));
    let offsets = (FREE..).step_by(PAGE_SIZE);
    plan.pages.extend(offsets.zip(contents).map(|(offset, contents)| Page {
        offset,
        info,
        contents,
        is_measured: true,
    }));
    rig.init(&plan.signed()).unwrap();
    assert_eq!(rig.read::<u8>(FREE + 99 * PAGE), 99);
}

#[test]
fn the_measurement_covers_everything_that_was_loaded() {
    let signed = Plan::default().signed();
    let changes: [fn(&mut Plan); 6] = [
        |plan| plan.pages[2].contents.0[4095] = 1,
        |plan| plan.pages[2].info.flags = PageFlags::RWX,
        |plan| plan.pages[2].offset = FREE - PAGE,
        |plan| plan.pages[2].is_measured = false,
        |plan| plan.pages.swap(1, 2),
        |plan| plan.secs.ssa_frame_size = 2,
    ];
    for change in changes {
        let plan = Plan::with(change);
        let rig = plan.load();
        assert_eq!(rig.init(&signed), Err(Errno::EPERM));
        assert_eq!(rig.init(&plan.signed()), Ok(()));
    }
}

#[test]
fn eadd_clears_the_processors_part_of_a_tcs_before_it_is_measured() {
    let dirty =
        Plan::with(|plan| *plan.tcs() = Tcs { flags: TcsFlags::DEBUG_OPT_IN, cssa: 1, aep: 1, state: 1, ..tcs(TCS) });
    let rig = dirty.load();
    assert_eq!(rig.init(&dirty.signed()), Err(Errno::EPERM));
    assert_eq!(rig.init(&Plan::default().signed()), Ok(()));
    assert_eq!(rig.run(&[], GprSgx::default()).unwrap().r13, 0);
}

#[test]
fn einit_checks_the_signature_and_its_quotients() {
    let (rig, good) = (Plan::default().load(), Plan::default().signed());
    let changes: [fn(&mut SigStruct); 9] = [
        |signed| signed.signature[5] ^= 1,
        |signed| signed.modulus[5] ^= 1,
        |signed| signed.q1[0] ^= 1,
        |signed| signed.q2[0] ^= 1,
        |signed| signed.q2 = [0; _],
        |signed| signed.exponent = 65537,
        |signed| signed.date = 1,
        |signed| signed.isv_svn += 1,
        |signed| signed.reserved4[0] = 1,
    ];
    for (index, change) in changes.into_iter().enumerate() {
        let mut signed = good;
        change(&mut signed);
        assert_eq!(rig.init(&signed), Err(Errno::EPERM), "change {index}");
    }
    assert_eq!(rig.enter(TCS, CODE, GprSgx::default()), Err(Exception::PROTECTION));
    assert_eq!(rig.init(&good), Ok(()));
    assert_eq!(rig.init(&good), Err(Errno::EINVAL));
}

#[test]
fn einit_checks_what_was_signed() {
    let rig = Plan::default().load();
    let init = |change: fn(&mut SigStruct)| rig.init(&Plan::with(|plan| change(&mut plan.sigstruct)).signed());
    assert_eq!(init(|signed| signed.header[0] = 7), Err(Errno::EPERM));
    assert_eq!(init(|signed| signed.header2[0] = 7), Err(Errno::EPERM));
    assert_eq!(init(|signed| signed.reserved1[0] = 1), Err(Errno::EPERM));
    assert_eq!(init(|signed| signed.isv_family_id[0] = 1), Err(Errno::EPERM));
    assert_eq!(init(|signed| signed.vendor = 1), Err(Errno::EINVAL));
    assert_eq!(init(|signed| signed.attribute_mask.flags = AttributeFlags::MODE64BIT), Err(Errno::EPERM));
    assert_eq!(init(|signed| signed.attribute_mask.xfrm = 1), Err(Errno::EPERM));
    assert_eq!(init(|signed| signed.misc_mask = MiscSelect::EXINFO), Err(Errno::EPERM));
    assert_eq!(
        init(|signed| (signed.attributes.xfrm, signed.attribute_mask.xfrm) = (1 << 62, 1 << 62)),
        Err(Errno::EINVAL)
    );
    let insists = |signed: &mut SigStruct| {
        signed.attributes = Plan::default().secs.attributes;
        signed.attribute_mask = zerocopy::transmute!([u64::MAX; 2]);
        (signed.misc_select, signed.misc_mask) = (MiscSelect::EXINFO, MiscSelect::from_bits_retain(u32::MAX));
    };
    assert_eq!(init(insists), Ok(()));
}

#[test]
fn linux_keeps_the_provisioning_keys_back() {
    let plan = Plan::with(|plan| plan.secs.attributes.flags |= AttributeFlags::PROVISION_KEY);
    assert_eq!(plan.load().init(&plan.signed()), Err(Errno::EACCES));
}
