//! A pseudo-terminal's line discipline: editing, echo and the keys that send signals.

use cloister_abi::Termios;

use super::screen::{BACKSPACE, Screen, continues, tab_span};
use crate::prelude::*;
use crate::signal::Signal;

/// The longest line, without its end. What is typed beyond it is lost.
const MAX_LINE: usize = 4095;
/// Echoes are dropped while this much waits for the master.
const MAX_ECHOES: usize = 64 * 1024;

/// How much an editing key takes back.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Erase {
    Character,
    Word,
    Line,
}

pub struct Discipline {
    settings: Termios,
    pub screen: Screen,
    /// Whether the stop key holds output back.
    pub stopped: bool,
    /// What programs can read.
    input: VecDeque<u8>,
    /// In canonical mode, the length of each line in `input`. An end of file is an empty line.
    lines: VecDeque<usize>,
    /// The line that is being typed, and the column where it began.
    typed: Vec<u8>,
    margin: usize,
    /// Whether the next byte has no special meaning.
    literal: bool,
}

impl Default for Discipline {
    /// With the settings that Linux gives a new pseudo-terminal.
    fn default() -> Self {
        use linux::*;
        let settings = Termios {
            input: ICRNL | IXON,
            output: OPOST | ONLCR,
            control: B38400 | CS8 | CREAD,
            local: ISIG | ICANON | ECHO | ECHOE | ECHOK | ECHOCTL | ECHOKE | IEXTEN,
            discipline: 0,
            characters: *b"\x03\x1c\x7f\x15\x04\0\x01\0\x11\x13\x1a\0\x12\x0f\x17\x16\0\0\0",
            input_speed: 38400,
            output_speed: 38400,
        };
        let (screen, input, lines, typed) = Default::default();
        Self { settings, screen, stopped: false, input, lines, typed, margin: 0, literal: false }
    }
}

impl Discipline {
    pub fn settings(&self) -> Termios {
        self.settings
    }

    pub fn set_settings(&mut self, mut settings: Termios) {
        settings.control = settings.control & !(linux::CSIZE | linux::PARENB) | linux::CS8 | linux::CREAD;
        let was_canonical = self.has(linux::ICANON);
        self.settings = settings;
        self.stopped &= settings.input & linux::IXON != 0;
        if was_canonical != self.has(linux::ICANON) {
            self.input.extend(self.typed.drain(..));
            self.lines.clear();
            self.lines.extend(Some(self.input.len()).filter(|&length| length > 0 && !was_canonical));
            self.literal = false;
        }
    }

    /// The bytes that programs can read.
    pub fn unread(&self) -> usize {
        self.input.len()
    }

    /// How much room the input takes, counting each end of file.
    pub fn backlog(&self) -> usize {
        self.input.len().max(self.lines.len())
    }

    /// Whether a blocking read would return.
    pub fn is_readable(&self) -> bool {
        let [least, tenths] = [linux::VMIN, linux::VTIME].map(|index| self.settings.characters[index.widen()]);
        let least = if tenths == 0 { least.max(1) } else { 1 };
        if self.has(linux::ICANON) { !self.lines.is_empty() } else { self.input.len() >= least.into() }
    }

    /// What one read may take, if it need not wait.
    pub fn peek(&mut self) -> Option<&[u8]> {
        let length = if self.has(linux::ICANON) { *self.lines.front()? } else { self.input.len().checked_sub(1)? + 1 };
        Some(&self.input.make_contiguous()[..length])
    }

    /// Forgets `count` of the bytes that [`Discipline::peek`] gave.
    pub fn consume(&mut self, count: usize) {
        self.input.drain(..count);
        if let Some(rest) = self.lines.pop_front().map(|length| length - count).filter(|&rest| rest > 0) {
            self.lines.push_front(rest);
        }
    }

    pub fn discard_input(&mut self) {
        (self.input, self.lines, self.typed) = Default::default();
    }

    /// Takes a byte from a program.
    pub fn print(&mut self, byte: u8) {
        self.screen.put(&self.settings, byte);
    }

    /// Takes a byte from the keyboard, and returns the signal that it raises.
    pub fn receive(&mut self, mut byte: u8) -> Option<Signal> {
        let input = self.settings.input;
        if input & linux::ISTRIP != 0 {
            byte &= 0x7f;
        }
        if core::mem::take(&mut self.literal) {
            self.accept(byte);
            return None;
        }
        if input & linux::IXON != 0 && (self.is(byte, linux::VSTART) || self.is(byte, linux::VSTOP)) {
            self.stopped = !self.is(byte, linux::VSTART);
            return None;
        }
        self.stopped &= input & linux::IXANY == 0;
        let keys = [(linux::VINTR, Signal::INT), (linux::VQUIT, Signal::QUIT), (linux::VSUSP, Signal::TSTP)];
        if let Some((_, signal)) = keys.into_iter().find(|&(key, _)| self.has(linux::ISIG) && self.is(byte, key)) {
            if !self.has(linux::NOFLSH) {
                self.discard_input();
            }
            self.stopped = false;
            self.echo(byte);
            return Some(signal);
        }
        match byte {
            b'\r' if input & linux::IGNCR != 0 => return None,
            b'\r' if input & linux::ICRNL != 0 => byte = b'\n',
            b'\n' if input & linux::INLCR != 0 => byte = b'\r',
            _ => {}
        }
        if self.has(linux::ICANON) {
            self.edit(byte);
        } else if byte == b'\n' {
            self.echo_plain(b"\n");
            self.input.push_back(byte);
        } else {
            self.accept(byte);
        }
        None
    }

    fn edit(&mut self, byte: u8) {
        let extended = |key| self.has(linux::IEXTEN) && self.is(byte, key);
        if self.is(byte, linux::VERASE) {
            self.erase(byte, Erase::Character);
        } else if extended(linux::VWERASE) {
            self.erase(byte, Erase::Word);
        } else if self.is(byte, linux::VKILL) {
            self.erase(byte, Erase::Line);
        } else if extended(linux::VLNEXT) {
            self.literal = true;
            if self.has(linux::ECHOCTL) {
                self.echo_plain(&[b'^', BACKSPACE]);
            }
        } else if extended(linux::VREPRINT) && self.has(linux::ECHO) {
            self.echo(byte);
            self.echo_plain(b"\n");
            core::mem::take(&mut self.typed).into_iter().for_each(|byte| self.accept(byte));
        } else if byte == b'\n' {
            if self.has(linux::ECHO | linux::ECHONL) {
                self.show(byte);
            }
            self.end_line(Some(byte));
        } else if self.is(byte, linux::VEOF) {
            self.end_line(None);
        } else if self.is(byte, linux::VEOL) || extended(linux::VEOL2) {
            self.echo(byte);
            self.end_line(Some(byte));
        } else {
            self.accept(byte);
        }
    }

    /// Takes a byte that has no special meaning.
    fn accept(&mut self, byte: u8) {
        if self.typed.is_empty() {
            self.margin = self.screen.column;
        }
        self.echo(byte);
        if !self.has(linux::ICANON) {
            self.input.push_back(byte);
        } else if self.typed.len() < MAX_LINE {
            self.typed.push(byte);
        }
    }

    fn end_line(&mut self, end: Option<u8>) {
        self.typed.extend(end);
        self.lines.push_back(self.typed.len());
        self.input.extend(self.typed.drain(..));
    }

    fn erase(&mut self, key: u8, amount: Erase) {
        let rubs_out_lines = [linux::ECHOK, linux::ECHOKE, linux::ECHOE].into_iter().all(|flag| self.has(flag));
        if amount == Erase::Line && !rubs_out_lines && !self.typed.is_empty() {
            self.typed.clear();
            self.echo(key);
            return self.echo_plain(if self.has(linux::ECHOK) { b"\n" } else { b"" });
        }
        let mut in_word = false;
        while let Some(start) = self.typed.iter().rposition(|&byte| !continues(&self.settings, byte)) {
            let byte = self.typed[start];
            let is_word = byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii();
            if amount == Erase::Word && in_word && !is_word {
                break;
            }
            in_word |= is_word;
            self.typed.truncate(start);
            if amount == Erase::Character && !self.has(linux::ECHOE) {
                self.echo(key);
            } else if byte == b'\t' {
                let column = self.typed.iter().fold(self.margin, |column, &byte| column + self.width(byte, column));
                (0..tab_span(column)).for_each(|_| self.echo_plain(&[BACKSPACE]));
            } else {
                (0..self.width(byte, 0)).for_each(|_| self.echo_plain(&[BACKSPACE, b' ', BACKSPACE]));
            }
            if amount == Erase::Character {
                break;
            }
        }
    }

    /// How many columns the echo of `byte` takes at `column`.
    fn width(&self, byte: u8, column: usize) -> usize {
        match byte {
            b'\t' => tab_span(column),
            _ if byte.is_ascii_control() => 2 * usize::from(self.has(linux::ECHOCTL)),
            _ => usize::from(!continues(&self.settings, byte)),
        }
    }

    /// Echoes a key, with a control character as `^C`.
    fn echo(&mut self, byte: u8) {
        if self.has(linux::ECHOCTL) && byte.is_ascii_control() && byte != b'\t' {
            self.echo_plain(&[b'^', byte ^ 0x40]);
        } else {
            self.echo_plain(&[byte]);
        }
    }

    fn echo_plain(&mut self, bytes: &[u8]) {
        if self.has(linux::ECHO) {
            bytes.iter().for_each(|&byte| self.show(byte));
        }
    }

    fn show(&mut self, byte: u8) {
        if self.screen.bytes.len() < MAX_ECHOES {
            self.print(byte);
        }
    }

    /// Whether any of these local flags is set.
    fn has(&self, flags: u32) -> bool {
        self.settings.local & flags != 0
    }

    /// Whether `byte` is the special character with this index. Zero turns one off.
    fn is(&self, byte: u8, index: u32) -> bool {
        byte != 0 && self.settings.characters[index.widen()] == byte
    }
}
