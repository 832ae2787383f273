// SPDX-License-Identifier: GPL-2.0

//! What a process saw, in a form that can be compared.

use std::borrow::Cow;
use std::fmt;
use std::hash::{DefaultHasher, Hasher};

use rustix::fs::FileType;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::call::Target;

/// Ranges of a file's bytes, in order and with gaps between them.
pub type Ranges = Vec<(u64, u64)>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Value {
    Number(i64),
    Bits(u64),
    Error(i32),
    Text(String),
    Ranges(Ranges),
    Time(i64, u32),
    /// A time that fell within this step of the script.
    Step(usize),
    /// The other side has this fact, and this side has not.
    Missing,
}

impl Value {
    pub fn number(&self) -> Option<i64> {
        match *self {
            Value::Number(number) => Some(number),
            _ => None,
        }
    }

    pub fn is(&self, errno: Errno) -> bool {
        *self == errno.into()
    }

    pub fn failed(&self) -> bool {
        matches!(self, Value::Error(_))
    }

    pub fn digest(bytes: &[u8]) -> Value {
        let mut hasher = DefaultHasher::new();
        hasher.write(bytes);
        Value::Bits(hasher.finish())
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Number(number) => write!(f, "{number}"),
            Value::Bits(bits) => write!(f, "{bits:#x}"),
            Value::Error(errno) => write!(f, "{}", Errno::from_raw_os_error(*errno)),
            Value::Text(text) => write!(f, "{text:.300}"),
            Value::Ranges(ranges) => write!(f, "{ranges:?}"),
            Value::Time(secs, nanos) => write!(f, "{secs}.{nanos:09}"),
            Value::Step(step) => write!(f, "the time of step {step}"),
            Value::Missing => write!(f, "nothing"),
        }
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl From<$type> for Value {
            fn from(number: $type) -> Value {
                Value::Number(number as i64)
            }
        }
    )*};
}
numbers!(bool, i32, u32, i64, u64, usize);

impl From<()> for Value {
    fn from((): ()) -> Value {
        Value::Number(0)
    }
}

impl From<String> for Value {
    fn from(text: String) -> Value {
        Value::Text(text)
    }
}

impl From<Errno> for Value {
    fn from(errno: Errno) -> Value {
        Value::Error(errno.raw_os_error())
    }
}

impl<T: Into<Value>> From<Result<T, Errno>> for Value {
    fn from(result: Result<T, Errno>) -> Value {
        result.map_or_else(Value::from, T::into)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Topic {
    /// What the call itself gave.
    Call,
    File(Target),
    Device,
}

/// The facts about one thing.
#[derive(Clone, Serialize, Deserialize)]
pub struct View {
    pub topic: Topic,
    pub facts: Vec<(Cow<'static, str>, Value)>,
}

impl View {
    pub fn new(topic: Topic) -> View {
        let facts = Vec::with_capacity(24);
        View { topic, facts }
    }

    pub fn add(&mut self, name: impl Into<Cow<'static, str>>, value: impl Into<Value>) {
        self.facts.push((name.into(), value.into()));
    }

    pub fn get(&self, name: &str) -> &Value {
        let fact = self.facts.iter().find(|(other, _)| other == name);
        fact.map_or(&Value::Missing, |(_, value)| value)
    }

    pub fn ranges(&self, name: &str) -> &[(u64, u64)] {
        match self.get(name) {
            Value::Ranges(ranges) => ranges,
            _ => &[],
        }
    }

    pub fn kind(&self) -> Option<FileType> {
        let kind = self.get("type").number()?;
        Some(FileType::from_raw_mode((kind as u32) << 12))
    }
}

/// The view of the call, and then those of files.
#[derive(Clone, Serialize, Deserialize)]
pub struct Report(pub Vec<View>);

impl Report {
    pub fn call(&self) -> &View {
        &self.0[0]
    }

    pub fn result(&self) -> &Value {
        self.call().get("result")
    }
}
