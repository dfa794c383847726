//! What a pseudo-terminal has to show, after output processing.

use cloister_abi::Termios;

use crate::prelude::*;

const TAB_WIDTH: usize = 8;
pub const BACKSPACE: u8 = 8;

/// Whether `byte` goes on with a UTF-8 character, and so takes no column.
pub fn continues(settings: &Termios, byte: u8) -> bool {
    settings.input & linux::IUTF8 != 0 && byte & 0xc0 == 0x80
}

/// How many columns a tab takes at `column`.
pub fn tab_span(column: usize) -> usize {
    TAB_WIDTH - column % TAB_WIDTH
}

/// The bytes on their way to the master.
#[derive(Default)]
pub struct Screen {
    pub bytes: VecDeque<u8>,
    /// Where the cursor will be once they are shown.
    pub column: usize,
}

impl Screen {
    pub fn put(&mut self, settings: &Termios, mut byte: u8) {
        let has = |flag| settings.output & flag != 0;
        if !has(linux::OPOST) {
            return self.bytes.push_back(byte);
        }
        match byte {
            b'\n' => {
                if has(linux::ONLCR) {
                    self.bytes.push_back(b'\r');
                }
                if has(linux::ONLCR | linux::ONLRET) {
                    self.column = 0;
                }
            }
            b'\r' if has(linux::ONOCR) && self.column == 0 => return,
            b'\r' => {
                if has(linux::OCRNL) {
                    byte = b'\n';
                }
                if !has(linux::OCRNL) || has(linux::ONLRET) {
                    self.column = 0;
                }
            }
            b'\t' => {
                let span = tab_span(self.column);
                self.column += span;
                if settings.output & linux::TABDLY == linux::XTABS {
                    return self.bytes.extend(core::iter::repeat_n(b' ', span));
                }
            }
            BACKSPACE => self.column = self.column.saturating_sub(1),
            _ if byte.is_ascii_control() || continues(settings, byte) => {}
            _ => {
                if has(linux::OLCUC) {
                    byte.make_ascii_uppercase();
                }
                self.column += 1;
            }
        }
        self.bytes.push_back(byte);
    }
}
