//! Decodes the opcodes of pickle protocols 2 to 5, which Python's `pickletools` documents.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};

use super::pickle::{Item, Object, Pickle, Value, ValueId};
use crate::base::error::{Context, Result, ensure, invalid};
use crate::base::text;
use crate::tensor::storage::{Region, RegionReader};

const MAX_OPCODE_COUNT: usize = 20_000_000;
const MAX_NAME_SIZE: u64 = 1024;

mod opcode {
    pub const MARK: u8 = b'(';
    pub const EMPTY_TUPLE: u8 = b')';
    pub const STOP: u8 = b'.';
    pub const POP: u8 = b'0';
    pub const POP_MARK: u8 = b'1';
    pub const DUP: u8 = b'2';
    pub const BINBYTES: u8 = b'B';
    pub const SHORT_BINBYTES: u8 = b'C';
    pub const BINFLOAT: u8 = b'G';
    pub const INT: u8 = b'I';
    pub const BININT: u8 = b'J';
    pub const BININT1: u8 = b'K';
    pub const BININT2: u8 = b'M';
    pub const NONE: u8 = b'N';
    pub const BINPERSID: u8 = b'Q';
    pub const REDUCE: u8 = b'R';
    pub const BINSTRING: u8 = b'T';
    pub const SHORT_BINSTRING: u8 = b'U';
    pub const BINUNICODE: u8 = b'X';
    pub const EMPTY_LIST: u8 = b']';
    pub const APPEND: u8 = b'a';
    pub const BUILD: u8 = b'b';
    pub const GLOBAL: u8 = b'c';
    pub const APPENDS: u8 = b'e';
    pub const BINGET: u8 = b'h';
    pub const LONG_BINGET: u8 = b'j';
    pub const LIST: u8 = b'l';
    pub const OBJ: u8 = b'o';
    pub const BINPUT: u8 = b'q';
    pub const LONG_BINPUT: u8 = b'r';
    pub const SETITEM: u8 = b's';
    pub const TUPLE: u8 = b't';
    pub const SETITEMS: u8 = b'u';
    pub const EMPTY_DICT: u8 = b'}';
    pub const PROTO: u8 = 0x80;
    pub const NEWOBJ: u8 = 0x81;
    pub const TUPLE1: u8 = 0x85;
    pub const TUPLE3: u8 = 0x87;
    pub const NEWTRUE: u8 = 0x88;
    pub const NEWFALSE: u8 = 0x89;
    pub const LONG1: u8 = 0x8a;
    pub const LONG4: u8 = 0x8b;
    pub const SHORT_BINUNICODE: u8 = 0x8c;
    pub const BINUNICODE8: u8 = 0x8d;
    pub const BINBYTES8: u8 = 0x8e;
    pub const EMPTY_SET: u8 = 0x8f;
    pub const ADDITEMS: u8 = 0x90;
    pub const FROZENSET: u8 = 0x91;
    pub const NEWOBJ_EX: u8 = 0x92;
    pub const STACK_GLOBAL: u8 = 0x93;
    pub const MEMOIZE: u8 = 0x94;
    pub const FRAME: u8 = 0x95;
    pub const BYTEARRAY8: u8 = 0x96;
}

/// Reads consecutive pickles from a region.
pub struct Unpickler {
    region: Region,
    reader: BufReader<RegionReader>,
    position: u64,
    values: Vec<Value>,
    stack: Vec<ValueId>,
    /// The length of `stack` at each `MARK`.
    marks: Vec<usize>,
    memo: HashMap<u64, ValueId>,
    copied_argument_count: usize,
}

impl Unpickler {
    pub fn new(region: &Region) -> Self {
        Self {
            region: region.clone(),
            reader: region.create_reader(),
            position: 0,
            values: Vec::new(),
            stack: Vec::new(),
            marks: Vec::new(),
            memo: HashMap::new(),
            copied_argument_count: 0,
        }
    }

    /// Returns the offset after the last pickle that was read.
    pub fn get_position(&self) -> u64 {
        self.position
    }

    pub fn read_pickle(&mut self) -> Result<Pickle> {
        let root = self
            .decode_until_stop()
            .with_context(|| format!("offset {} of the pickle", self.position))?;
        self.stack.clear();
        self.marks.clear();
        self.memo.clear();
        Ok(Pickle {
            values: std::mem::take(&mut self.values),
            root,
        })
    }

    fn decode_until_stop(&mut self) -> Result<ValueId> {
        for _ in 0..MAX_OPCODE_COUNT {
            match self.read_unsigned(1)? as u8 {
                opcode::STOP => return self.pop_value(),
                code => self.apply_opcode(code)?,
            }
        }
        Err(invalid!(
            "the pickle has more than the limit of {MAX_OPCODE_COUNT} opcodes"
        ))
    }

    /// Applies the opcodes that create no value, and delegates the others.
    fn apply_opcode(&mut self, code: u8) -> Result<()> {
        use opcode::*;
        match code {
            PROTO => self.skip_bytes(1)?,
            FRAME => self.skip_bytes(8)?,
            MARK => self.marks.push(self.stack.len()),
            POP => _ = self.pop_value()?,
            POP_MARK => _ = self.pop_to_mark()?,
            DUP => self.stack.push(self.get_top()?),
            BINPUT | LONG_BINPUT | MEMOIZE => {
                let key = match code {
                    BINPUT => self.read_unsigned(1)?,
                    LONG_BINPUT => self.read_unsigned(4)?,
                    _ => self.memo.len() as u64,
                };
                self.memo.insert(key, self.get_top()?);
            }
            BINGET | LONG_BINGET => {
                let key = self.read_unsigned(if code == BINGET { 1 } else { 4 })?;
                let Some(&id) = self.memo.get(&key) else {
                    return Err(invalid!("memo entry {key} is undefined"));
                };
                self.stack.push(id);
            }
            APPEND => {
                let elements = self.pop_values(1)?;
                self.append_elements(elements)?;
            }
            APPENDS | ADDITEMS => {
                let elements = self.pop_to_mark()?;
                self.append_elements(elements)?;
            }
            SETITEM => {
                let keys_and_values = self.pop_values(2)?;
                self.append_items(&keys_and_values)?;
            }
            SETITEMS => {
                let keys_and_values = self.pop_to_mark()?;
                self.append_items(&keys_and_values)?;
            }
            BUILD => {
                let state = self.pop_value()?;
                self.get_top_object()?.state = Some(state);
            }
            _ => {
                let value = self.decode_value(code)?;
                self.stack.push(ValueId(self.values.len()));
                self.values.push(value);
            }
        }
        Ok(())
    }

    fn decode_value(&mut self, code: u8) -> Result<Value> {
        use opcode::*;
        Ok(match code {
            NONE => Value::None,
            NEWTRUE | NEWFALSE => Value::Bool(code == NEWTRUE),
            BININT1 => Value::Integer(self.read_unsigned(1)?.cast_signed()),
            BININT2 => Value::Integer(self.read_unsigned(2)?.cast_signed()),
            BININT => self.read_signed(4)?,
            LONG1 | LONG4 => {
                let size = self.read_unsigned(if code == LONG1 { 1 } else { 4 })?;
                self.read_signed(size)?
            }
            // Python 2 writes integers of more than 32 bits as text.
            INT => match self.read_line()?.parse() {
                Ok(value) => Value::Integer(value),
                Err(_) => return Err(invalid!("an integer has invalid digits")),
            },
            BINFLOAT => Value::Float(f64::from_bits(self.read_unsigned(8)?.swap_bytes())),
            SHORT_BINSTRING | SHORT_BINBYTES | SHORT_BINUNICODE => self.read_string(1)?,
            BINSTRING | BINBYTES | BINUNICODE => self.read_string(4)?,
            BINBYTES8 | BINUNICODE8 | BYTEARRAY8 => self.read_string(8)?,
            EMPTY_TUPLE | EMPTY_LIST | EMPTY_SET => Value::Sequence(Vec::new()),
            TUPLE | LIST | FROZENSET => Value::Sequence(self.pop_to_mark()?),
            TUPLE1..=TUPLE3 => Value::Sequence(self.pop_values(usize::from(code - TUPLE1) + 1)?),
            EMPTY_DICT => Value::Object(Box::default()),
            GLOBAL => Value::Global(format!("{}.{}", self.read_line()?, self.read_line()?)),
            STACK_GLOBAL => {
                let name = self.pop_text()?;
                Value::Global(format!("{}.{name}", self.pop_text()?))
            }
            BINPERSID => Value::PersistentId(self.pop_value()?),
            REDUCE | NEWOBJ => {
                let arguments = self.pop_arguments()?;
                create_call(self.pop_value()?, arguments)
            }
            NEWOBJ_EX => {
                let keyword_arguments = self.pop_value()?;
                let mut arguments = self.pop_arguments()?;
                arguments.push(keyword_arguments);
                create_call(self.pop_value()?, arguments)
            }
            OBJ => match self.pop_to_mark()?.split_first() {
                Some((&class, arguments)) => create_call(class, arguments.to_vec()),
                None => return Err(invalid!("an instance has no class")),
            },
            _ => return Err(invalid!("opcode {code:#04x} is not supported")),
        })
    }

    fn advance_position(&mut self, size: u64) -> Result<()> {
        ensure!(
            size <= self.region.len - self.position,
            "the pickle is truncated"
        );
        self.position += size;
        Ok(())
    }

    fn skip_bytes(&mut self, size: u64) -> Result<()> {
        self.advance_position(size)?;
        Ok(self.reader.seek_relative(size.cast_signed())?)
    }

    /// Reads a little-endian integer of up to 8 bytes.
    fn read_unsigned(&mut self, size: u64) -> Result<u64> {
        self.advance_position(size)?;
        let mut bytes = [0; 8];
        self.reader.read_exact(&mut bytes[..size as usize])?;
        Ok(u64::from_le_bytes(bytes))
    }

    fn read_signed(&mut self, size: u64) -> Result<Value> {
        if size > 8 {
            self.skip_bytes(size)?;
            return Ok(Value::LargeInteger);
        }
        let unused_bit_count = 64 - 8 * size as u32;
        let shifted = self.read_unsigned(size)?.unbounded_shl(unused_bit_count);
        Ok(Value::Integer(
            shifted.cast_signed().unbounded_shr(unused_bit_count),
        ))
    }

    fn read_string(&mut self, prefix_size: u64) -> Result<Value> {
        let size = self.read_unsigned(prefix_size)?;
        if size > MAX_NAME_SIZE {
            let region = self.region.get_subregion(self.position, size);
            self.skip_bytes(size)?;
            return Ok(Value::LongBytes(region));
        }
        self.advance_position(size)?;
        let mut bytes = vec![0; size as usize];
        self.reader.read_exact(&mut bytes)?;
        Ok(Value::Bytes(bytes.into()))
    }

    fn read_line(&mut self) -> Result<String> {
        let mut line = Vec::new();
        let mut limited_reader = self.reader.by_ref().take(MAX_NAME_SIZE);
        self.position += limited_reader.read_until(b'\n', &mut line)? as u64;
        ensure!(
            line.pop() == Some(b'\n'),
            "a name is truncated, or over the limit of {MAX_NAME_SIZE} bytes"
        );
        Ok(text::decode_name(&line))
    }

    fn get_top(&self) -> Result<ValueId> {
        let top = self.stack.last().copied();
        top.ok_or_else(|| invalid!("the stack is empty"))
    }

    fn get_top_object(&mut self) -> Result<&mut Object> {
        let top = self.get_top()?;
        match &mut self.values[top.0] {
            Value::Object(object) => Ok(object),
            _ => Err(invalid!("the modified value is not an object")),
        }
    }

    fn pop_value(&mut self) -> Result<ValueId> {
        let top = self.get_top()?;
        self.stack.pop();
        Ok(top)
    }

    fn pop_values(&mut self, count: usize) -> Result<Vec<ValueId>> {
        ensure!(
            count <= self.stack.len(),
            "the stack has fewer than {count} values"
        );
        Ok(self.stack.split_off(self.stack.len() - count))
    }

    fn pop_to_mark(&mut self) -> Result<Vec<ValueId>> {
        match self.marks.pop() {
            Some(length) if length <= self.stack.len() => Ok(self.stack.split_off(length)),
            _ => Err(invalid!("the stack has no mark")),
        }
    }

    fn pop_text(&mut self) -> Result<String> {
        let id = self.pop_value()?;
        let text = self.values[id.0].as_text().map(str::to_owned);
        text.ok_or_else(|| invalid!("a name is not a string"))
    }

    fn pop_arguments(&mut self) -> Result<Vec<ValueId>> {
        let id = self.pop_value()?;
        let Some(arguments) = self.values[id.0].as_sequence() else {
            return Err(invalid!("the arguments of a call are not a tuple"));
        };
        // Many calls may share one long tuple.
        self.copied_argument_count += arguments.len();
        ensure!(
            self.copied_argument_count <= MAX_OPCODE_COUNT,
            "the calls have more than the limit of {MAX_OPCODE_COUNT} arguments"
        );
        Ok(arguments.to_vec())
    }

    fn append_elements(&mut self, elements: Vec<ValueId>) -> Result<()> {
        let top = self.get_top()?;
        match &mut self.values[top.0] {
            Value::Sequence(existing) => existing.extend(elements),
            _ => self.get_top_object()?.elements.extend(elements),
        }
        Ok(())
    }

    fn append_items(&mut self, keys_and_values: &[ValueId]) -> Result<()> {
        let (pairs, remainder) = keys_and_values.as_chunks();
        ensure!(remainder.is_empty(), "a key has no value");
        let items = pairs.iter().map(|&[key, value]| Item { key, value });
        self.get_top_object()?.items.extend(items);
        Ok(())
    }
}

fn create_call(callable: ValueId, arguments: Vec<ValueId>) -> Value {
    Value::Object(Box::new(Object {
        callable: Some(callable),
        arguments,
        ..Object::default()
    }))
}
