//! The leaves that build and measure an enclave.

use cloister_sgx_abi::{
    AttributeFlags, EADD_TAG, ECREATE_TAG, EEXTEND_SIZE, EEXTEND_TAG, ErrorCode, ExInfo, GprSgx, MiscSelect, PAGE_SIZE,
    PageFlags, PageType, ReportBody, SecInfo, Secs, SigStruct, Tcs, TcsFlags,
};
use sha2::{Digest, Sha256};
use zerocopy::IntoBytes;

use super::threads::Thread;
use super::{
    ATTRIBUTES, Epc, Exception, Failure, MISC_SELECT, Page, Processor, ensure, is_canonical, is_well_formed,
    is_write_only, is_zero, require, signature,
};
use crate::PAGE;

/// Outside 64-bit mode, an enclave must be smaller than this. It is the limit of Intel's server processors.
const SIZE_LIMIT_32: u64 = 1 << 31;

impl<E: Epc> Processor<E> {
    pub fn ecreate(&mut self, secs: &Secs) -> Result<(), Exception> {
        let flags = secs.attributes.flags;
        require(self.xsave.is_legal(secs.attributes.xfrm))?;
        require(MISC_SELECT.contains(secs.misc_select))?;
        let misc_size = if secs.misc_select.contains(MiscSelect::EXINFO) { size_of::<ExInfo>() } else { 0 };
        let frame_size = u64::from(secs.ssa_frame_size) * PAGE;
        require(frame_size >= (self.xsave.size(secs.attributes.xfrm) + misc_size + size_of::<GprSgx>()) as u64)?;
        if flags.contains(AttributeFlags::MODE64BIT) {
            require(is_canonical(secs.base) && secs.size.unbounded_shr(self.size_bits) == 0)?;
        } else {
            require(secs.base >> 32 == 0 && secs.size < SIZE_LIMIT_32)?;
        }
        require(secs.size >= 2 * PAGE && secs.size.is_power_of_two() && secs.base.is_multiple_of(secs.size))?;
        require(ATTRIBUTES.contains(flags))?;
        require([&secs.reserved1[..], &secs.reserved2, &secs.reserved3, &secs.reserved4].into_iter().all(is_zero))?;
        require(flags.contains(AttributeFlags::KSS) || is_zero(&secs.config_id) && secs.config_svn == 0)?;

        self.elrange = secs.base..secs.base.saturating_add(secs.size);
        self.frame_size = frame_size;
        self.identity = ReportBody {
            attributes: secs.attributes,
            misc_select: secs.misc_select,
            config_id: secs.config_id,
            config_svn: secs.config_svn,
            ..self.identity
        };
        self.measure([&ECREATE_TAG, secs.ssa_frame_size.as_bytes(), secs.size.as_bytes()]);
        Ok(())
    }

    /// Adds 64 bytes to MRENCLAVE: these fields, and then zeros.
    fn measure<const COUNT: usize>(&mut self, fields: [&[u8]; COUNT]) {
        fields.iter().for_each(|field| self.measurement.update(field));
        self.measurement.update(&[0; 64][fields.iter().map(|field| field.len()).sum()..]);
    }

    pub fn eadd(&mut self, address: u64, info: &SecInfo, source: &[u8; PAGE_SIZE]) -> Result<(), Failure> {
        require(address.is_multiple_of(PAGE) && is_well_formed(info))?;
        let (mut info, mut contents) = (*info, *source);
        let (kind, thread) = match PageType::from_raw(info.page_type) {
            Some(PageType::Regular) => {
                require(!is_write_only(info.flags))?;
                (PageType::Regular, None)
            }
            Some(PageType::Tcs) => {
                let tcs: Tcs = zerocopy::transmute!(contents);
                self.check_tcs(&tcs)?;
                // The processor clears these before anything is measured.
                let tcs = Tcs { flags: tcs.flags - TcsFlags::DEBUG_OPT_IN, cssa: 0, aep: 0, state: 0, ..tcs };
                contents = zerocopy::transmute!(tcs);
                info.flags -= PageFlags::RWX;
                (PageType::Tcs, Some(Thread::from(&tcs)))
            }
            _ => return Err(Exception::PROTECTION.into()),
        };
        require(self.elrange.contains(&address) && !self.has(AttributeFlags::INIT))?;

        if let Some(thread) = thread {
            self.threads.insert(address, thread).map_err(|_| Failure::Full)?;
        }
        self.epcm.insert(address, Page { kind, flags: info.flags & PageFlags::RWX }).map_err(|_| Failure::Full)?;
        if !is_zero(&contents) {
            self.epc.write(address, &contents);
        }
        let offset = address - self.elrange.start;
        self.measure([&EADD_TAG, offset.as_bytes(), &info.as_bytes()[..SecInfo::MEASURED]]);
        Ok(())
    }

    /// What EADD and EACCEPT both ask of a TCS.
    pub(super) fn check_tcs(&self, tcs: &Tcs) -> Result<(), Exception> {
        let has_whole_limits = tcs.fs_limit & tcs.gs_limit & 0xfff == 0xfff;
        require(is_zero(&tcs.reserved) && (self.has(AttributeFlags::MODE64BIT) || has_whole_limits))
    }

    /// EEXTEND, for each chunk of a page in turn.
    pub fn eextend(&mut self, address: u64) -> Result<(), Exception> {
        let is_measurable = self.epcm.get(address).is_some_and(|page| page.kind != PageType::Trim);
        ensure(is_measurable, Exception::epcm(address, PageFlags::R))?;
        require(!self.has(AttributeFlags::INIT))?;
        let contents: [u8; PAGE_SIZE] = self.load(address);
        for (offset, chunk) in (address - self.elrange.start..).step_by(EEXTEND_SIZE).zip(contents.chunks(EEXTEND_SIZE))
        {
            self.measure([&EEXTEND_TAG, offset.as_bytes()]);
            self.measurement.update(chunk);
        }
        Ok(())
    }

    /// EINIT, with no token and with the launch key set to the signer's, as Linux always runs it.
    pub fn einit(&mut self, signed: &SigStruct) -> Result<(), Failure> {
        let reserved = [&signed.reserved1[..], &signed.reserved2, &signed.reserved3, &signed.reserved4];
        let is_well_formed = (signed.header, signed.header2) == (SigStruct::HEADER, SigStruct::HEADER2)
            && matches!(signed.vendor, 0 | SigStruct::INTEL)
            && signed.exponent == SigStruct::EXPONENT
            && reserved.into_iter().all(is_zero)
            // These are reserved too, on a processor with no CET.
            && (signed.cet_attributes, signed.cet_attributes_mask) == (0, 0);
        ensure(is_well_formed, ErrorCode::InvalidSigStruct)?;
        ensure(signature::is_valid(signed), ErrorCode::InvalidSignature)?;
        ensure(self.has(AttributeFlags::KSS) || is_zero(&signed.isv_family_id), ErrorCode::InvalidSigStruct)?;
        require(!self.has(AttributeFlags::INIT))?;
        let mr_enclave = self.measurement.clone().finalize().into();
        ensure(signed.enclave_hash == mr_enclave, ErrorCode::InvalidMeasurement)?;
        let (ours, theirs, mask) = (self.identity.attributes, signed.attributes, signed.attribute_mask);
        let agrees = ((ours.flags ^ theirs.flags) & mask.flags).is_empty()
            && (ours.xfrm ^ theirs.xfrm) & mask.xfrm == 0
            && ((self.identity.misc_select ^ signed.misc_select) & signed.misc_mask).is_empty();
        ensure(agrees, ErrorCode::InvalidAttribute)?;

        self.identity = ReportBody {
            mr_enclave,
            mr_signer: Sha256::digest(signed.modulus).into(),
            isv_prod_id: signed.isv_prod_id,
            isv_svn: signed.isv_svn,
            isv_ext_prod_id: signed.isv_ext_prod_id,
            isv_family_id: signed.isv_family_id,
            ..self.identity
        };
        self.identity.attributes.flags |= AttributeFlags::INIT;
        Ok(())
    }
}
