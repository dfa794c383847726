//! From a frame to a message.

use alloc::vec::Vec;

use crate::arena::Budget;
use crate::{Arena, Function, Interface, Kind, MAX_DEPTH, Message, Refusal, Role, Span, Subject, Type, Ways, ensure};

impl Interface {
    /// The request for `functions[number]`, which are this interface's ECALLs or OCALLs. Neither its body nor the
    /// buffers that it stands for exceed `room` bytes.
    ///
    /// # Safety
    /// `frame` is that function's, and its pointers are valid for the lengths that the EDL gives them.
    pub unsafe fn write_request(
        &self,
        functions: &[Function],
        number: usize,
        frame: *const u8,
        room: usize,
    ) -> Result<Message, Refusal> {
        let function = functions.get(number).ok_or(Refusal::BadArgument)?;
        let number = number.try_into().map_err(|_| Refusal::BadArgument)?;
        // SAFETY: the caller's promise.
        let body = unsafe { Writer::new(self, None, room).body(function, frame) }?;
        Ok(Message { subject: Subject::Request, number, body })
    }

    /// The reply of a function that has run on `arena`.
    ///
    /// # Safety
    /// The arena holds a request for that function.
    pub(crate) unsafe fn write_reply(&self, function: &Function, arena: &Arena, room: usize) -> Message {
        // SAFETY: the caller's promise. The function may have changed a structure's pointers, so each is checked.
        let body = unsafe { Writer::new(self, Some(arena), room).body(function, arena.frame) };
        body.map_or_else(Message::from, |body| Message { subject: Subject::Reply, number: 0, body })
    }
}

struct Writer<'a> {
    interface: &'a Interface,
    /// What a reply is made from.
    arena: Option<&'a Arena>,
    body: Vec<u8>,
    room: usize,
    budget: Budget,
}

impl<'a> Writer<'a> {
    fn new(interface: &'a Interface, arena: Option<&'a Arena>, room: usize) -> Self {
        Self { interface, arena, body: Vec::new(), room, budget: Budget(room) }
    }

    /// # Safety
    /// Here and below, each pointer is to a valid value of the type that comes with it.
    unsafe fn body(mut self, function: &Function, frame: *const u8) -> Result<Vec<u8>, Refusal> {
        // SAFETY: the caller's promise.
        unsafe { self.record(self.interface.type_at(function.frame), frame, 0) }.map(|()| self.body)
    }

    unsafe fn record(&mut self, record: &Type, at: *const u8, depth: usize) -> Result<(), Refusal> {
        ensure(depth <= MAX_DEPTH, Refusal::BadArgument)?;
        let (interface, way) = (self.interface, if self.arena.is_some() { Ways::Out } else { Ways::In });
        for field in interface.fields_of(record).iter().filter(|field| field.is_mentioned(way)) {
            // SAFETY: the caller's promise.
            let span = unsafe { interface.locate(field, at) }?;
            if field.role != Role::Value {
                self.bytes(&span.length.to_le_bytes())?;
                if span.length != 0 {
                    ensure(self.arena.is_none_or(|arena| arena.holds(span)), Refusal::BadArgument)?;
                    self.budget.spend(span.length)?;
                }
            }
            if field.goes(way) && span.length != 0 {
                // SAFETY: the span is the field's.
                unsafe { self.elements(interface.type_at(field.element), span, depth) }?;
            }
        }
        Ok(())
    }

    unsafe fn elements(&mut self, element: &Type, span: Span, depth: usize) -> Result<(), Refusal> {
        let mut starts = (0..span.length).step_by(element.size).map(|offset| span.start.wrapping_add(offset));
        // SAFETY: the caller's promise. The scratch frame has room for one element, and is aligned for it.
        unsafe {
            match (element.kind, element.clear_padding) {
                (Kind::Record, _) => starts.try_for_each(|start| self.record(element, start, depth + 1)),
                (_, None) => self.bytes(core::slice::from_raw_parts(span.start, span.length)),
                (_, Some(clear_padding)) => {
                    let scratch = Arena::new(element)?;
                    starts.try_for_each(|start| {
                        scratch.frame.copy_from_nonoverlapping(start, element.size);
                        clear_padding(scratch.frame.cast());
                        self.bytes(core::slice::from_raw_parts(scratch.frame, element.size))
                    })
                }
            }
        }
    }

    fn bytes(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        ensure(bytes.len() <= self.room - self.body.len(), Refusal::TooLarge)?;
        self.body.try_reserve(bytes.len()).map_err(|_| Refusal::NoMemory)?;
        self.body.extend_from_slice(bytes);
        Ok(())
    }
}
