// SPDX-License-Identifier: GPL-2.0

//! Finds where two reports differ.

use crate::call::Call;
use crate::report::{Report, Topic, Value, View};

/// One fact on which the two sides do not agree. "Ours" is the file system under test.
pub struct Difference<'a> {
    pub call: &'a Call,
    /// What the call gave on our side.
    pub outcome: &'a View,
    pub fact: &'a str,
    pub ours: &'a Value,
    pub theirs: &'a Value,
    /// The other facts about the same thing.
    pub our_view: &'a View,
    pub their_view: &'a View,
}

static NO_VIEW: View = View {
    topic: Topic::Call,
    facts: Vec::new(),
};

pub fn differences<'a>(
    call: &'a Call,
    ours: &'a Report,
    theirs: &'a Report,
) -> Vec<Difference<'a>> {
    let mut found = Vec::new();
    for index in 0..ours.0.len().max(theirs.0.len()) {
        let [our_view, their_view] =
            [ours, theirs].map(|side| side.0.get(index).unwrap_or(&NO_VIEW));
        let mut note = |fact, our_value, theirs| {
            let outcome = ours.call();
            found.push(Difference {
                call,
                outcome,
                fact,
                ours: our_value,
                theirs,
                our_view,
                their_view,
            });
        };
        for (position, (fact, value)) in our_view.facts.iter().enumerate() {
            let other = match their_view.facts.get(position) {
                Some((name, other)) if name == fact => other,
                _ => their_view.get(fact),
            };
            if value != other {
                note(fact, value, other);
            }
        }
        for (position, (fact, value)) in their_view.facts.iter().enumerate() {
            let in_step = our_view
                .facts
                .get(position)
                .is_some_and(|(name, _)| name == fact);
            if !in_step && *our_view.get(fact) == Value::Missing {
                note(fact, &Value::Missing, value);
            }
        }
        // The rest of a survey would set different files side by side.
        if our_view.topic != their_view.topic {
            break;
        }
    }
    found
}
