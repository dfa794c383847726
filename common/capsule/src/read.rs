//! From a message to a frame. The other side chose every byte.

use crate::arena::Budget;
use crate::{
    Arena, Field, Function, Interface, Kind, MAX_DEPTH, Message, Refusal, Role, Span, Subject, Type, Ways, ensure,
};

impl Interface {
    /// Checks a request for one of `functions`, has `run` carry it out on a private frame, and gives the answer.
    ///
    /// # Safety
    /// The functions are this interface's.
    pub unsafe fn serve(
        &self,
        functions: &[Function],
        request: Message,
        room: usize,
        run: impl FnOnce(usize, *mut u8),
    ) -> Result<Message, Refusal> {
        let number = request.number as usize;
        let function = functions.get(number).ok_or(Refusal::Malformed)?;
        let arena = Arena::new(self.type_at(function.frame))?;
        let arena = Reader::read(self, function, arena, request, room)?;
        run(number, arena.frame);
        // SAFETY: the arena was just made for this function.
        Ok(unsafe { self.write_reply(function, &arena, room) })
    }

    /// Delivers the answer to a request. The outer error is a fault in the answer, after which the caller's buffers may
    /// hold part of it. The inner one is the other side's refusal.
    ///
    /// # Safety
    /// As for [`Interface::write_request`], and what the EDL marks `out` is writable.
    pub unsafe fn read_reply(
        &self,
        function: &Function,
        reply: Message,
        frame: *mut u8,
        room: usize,
    ) -> Result<Result<(), Refusal>, Refusal> {
        if reply.subject == Subject::Refusal {
            return Refusal::from_raw(reply.number).map(Err).ok_or(Refusal::Malformed);
        }
        ensure(reply.subject == Subject::Reply, Refusal::Malformed)?;
        let record = self.type_at(function.frame);
        let arena = Arena::new(record)?;
        // SAFETY: both are frames of this function. The copy makes the reply's lengths those that the caller gave.
        unsafe { arena.frame.copy_from_nonoverlapping(frame, record.size) };
        let arena = Reader::read(self, function, arena, reply, room)?;
        // SAFETY: the caller's promise, and the reader has replaced each pointer that is followed.
        unsafe { self.deliver(record, arena.frame, frame) }.map(Ok).map_err(blame)
    }

    /// Copies a record's results to the caller's. No pointer changes and no length grows, so `to` stays valid throughout.
    unsafe fn deliver(&self, record: &Type, from: *const u8, to: *mut u8) -> Result<(), Refusal> {
        // Backwards, so that each pointer is measured by the caller's own values.
        for field in self.fields_of(record).iter().rev() {
            // SAFETY: both are valid records, and no more is copied than the caller's buffer holds.
            unsafe {
                if field.role == Role::Member {
                    let has_grown =
                        field.size.of(from)? > field.size.of(to)? || field.count.of(from)? > field.count.of(to)?;
                    ensure(!has_grown, Refusal::Malformed)?;
                }
                if !field.goes(Ways::Out) {
                    continue;
                }
                let (new, old) = (self.locate(field, from)?, self.locate(field, to)?);
                ensure(new.length <= old.length, Refusal::Malformed)?;
                if field.role != Role::String && old.length != 0 {
                    ensure(new.length == self.extent(field, from)?, Refusal::Malformed)?;
                }
                let element = self.type_at(field.element);
                if element.kind == Kind::Record {
                    let mut offsets = (0..new.length).step_by(element.size.max(1));
                    offsets.try_for_each(|at| self.deliver(element, new.start.add(at), old.start.add(at)))?;
                } else if new.length != 0 {
                    old.start.copy_from_nonoverlapping(new.start, new.length);
                }
            }
        }
        Ok(())
    }
}

/// An honest writer would have refused, so whatever is wrong but a lack of memory is the message's fault.
fn blame(refusal: Refusal) -> Refusal {
    if refusal == Refusal::NoMemory { refusal } else { Refusal::Malformed }
}

struct Reader<'a> {
    interface: &'a Interface,
    way: Ways,
    rest: &'a [u8],
    arena: Arena,
    budget: Budget,
}

impl<'a> Reader<'a> {
    /// `arena` has a frame of `function`'s type.
    fn read(
        interface: &Interface,
        function: &Function,
        arena: Arena,
        message: Message,
        room: usize,
    ) -> Result<Arena, Refusal> {
        let way = if message.subject == Subject::Reply { Ways::Out } else { Ways::In };
        let mut reader = Reader { interface, way, rest: &message.body, arena, budget: Budget(room) };
        // SAFETY: the frame is the arena's, and has that type.
        unsafe { reader.record(interface.type_at(function.frame), reader.arena.frame, 0) }.map_err(blame)?;
        ensure(reader.rest.is_empty(), Refusal::Malformed).map(|()| reader.arena)
    }

    /// # Safety
    /// Here and below, each pointer is to room in the arena for the type that comes with it.
    unsafe fn record(&mut self, record: &Type, at: *mut u8, depth: usize) -> Result<(), Refusal> {
        ensure(depth <= MAX_DEPTH, Refusal::Malformed)?;
        let (interface, way) = (self.interface, self.way);
        for field in interface.fields_of(record).iter().filter(|field| field.is_mentioned(way)) {
            // SAFETY: the caller's promise, and the span is the field's.
            unsafe {
                let span =
                    if field.role == Role::Value { interface.locate(field, at)? } else { self.pointer(field, at)? };
                if field.goes(way) && span.length != 0 {
                    self.elements(interface.type_at(field.element), span, depth)?;
                }
                if field.role == Role::String {
                    ensure(interface.locate(field, at)?.length == span.length, Refusal::Malformed)?;
                }
            }
        }
        Ok(())
    }

    /// Points a field at zeroed room for its elements.
    unsafe fn pointer(&mut self, field: &Field, record: *mut u8) -> Result<Span, Refusal> {
        let (length, rest) = self.rest.split_first_chunk().ok_or(Refusal::Malformed)?;
        self.rest = rest;
        let mut span = Span { length: usize::from_le_bytes(*length), ..Span::NULL };
        // SAFETY: the caller's promise. The record's values have been read.
        unsafe {
            if span.length != 0 {
                let is_right = field.role == Role::String || span.length == self.interface.extent(field, record)?;
                ensure(is_right, Refusal::Malformed)?;
                self.budget.spend(span.length)?;
                span.start = self.arena.allocate(span.length, self.interface.type_at(field.element))?;
            }
            match (field.role, record.add(field.offset)) {
                (Role::Member, place) => place.cast::<*mut u8>().write_unaligned(span.start),
                (_, place) => place.cast::<Span>().write_unaligned(span),
            }
        }
        Ok(span)
    }

    unsafe fn elements(&mut self, element: &Type, span: Span, depth: usize) -> Result<(), Refusal> {
        if element.kind == Kind::Record {
            let mut offsets = (0..span.length).step_by(element.size);
            // SAFETY: the span is a whole number of elements.
            return offsets.try_for_each(|at| unsafe { self.record(element, span.start.add(at), depth + 1) });
        }
        let bytes: &'a [u8] = self.rest.split_off(..span.length).ok_or(Refusal::Malformed)?;
        ensure(element.kind != Kind::Truth || bytes.iter().all(|&byte| byte <= 1), Refusal::Malformed)?;
        // SAFETY: the caller's promise.
        unsafe { span.start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }
}
