// SPDX-License-Identifier: GPL-2.0

//! The simulated cache and the oracle, each against answers that were worked out on paper.

use std::collections::BTreeSet;

use anyhow::Result;
use pmfs_explorer::history::{Call, History};
use pmfs_explorer::model::{Detail, Model};
use pmfs_explorer::script::Script;
use pmfs_explorer::sim::cache::{Cache, Digested};
use pmfs_explorer::sim::Access::{self, Drain, Fence, Flush, Store, Stream};
use pmfs_explorer::sim::{Event, Image, MARKER};
use pmfs_explorer::tag::Tag;

const OLD: u8 = MARKER;

/// The bytes at 0, 8 and 64 of each image that `events`, with their CPUs, can leave.
fn outcomes<const N: usize>(events: [(u32, Access); N]) -> Vec<[u8; 3]> {
    let mut cache = Cache::new(Image::blank(1).into());
    for (index, (cpu, access)) in events.into_iter().enumerate() {
        cache.apply(
            index,
            &Event {
                cpu,
                name: None,
                access,
            },
        );
    }
    let mut rng = fastrand::Rng::with_seed(1);
    let all = (0..100).flat_map(|_| cache.outcomes(usize::MAX, &mut rng));
    let seen = all.map(|outcome| {
        let (crashed, mut bytes) = (cache.image(&outcome), [0; 65]);
        crashed.image.read(0, &mut bytes);
        assert_eq!(Digested::from(crashed.image).digest, crashed.digest);
        [bytes[0], bytes[8], bytes[64]]
    });
    seen.collect::<BTreeSet<_>>().into_iter().collect()
}

fn word(at: u64, byte: u8) -> Access {
    Store(at, vec![byte; 8])
}

#[test]
fn lines_and_the_words_of_a_line_are_written_back_in_any_order() {
    let seen = outcomes([(0, word(0, 1)), (0, word(8, 2)), (0, word(64, 3))]);
    let first_line = [[1, 2], [1, OLD], [OLD, 2], [OLD, OLD]];
    let expected = first_line.map(|[a, b]| [[a, b, 3], [a, b, OLD]]).concat();
    assert_eq!(seen, expected);
}

#[test]
fn a_copy_tears_at_any_word() {
    assert_eq!(outcomes([(0, Store(0, vec![1; 16]))]).len(), 4);
}

#[test]
fn a_fence_covers_only_what_its_own_cpu_flushed_before() {
    let (either, only_new) = ([[1, OLD, OLD], [OLD; 3]], [[1, OLD, OLD]]);
    assert_eq!(
        outcomes([(0, word(0, 1)), (1, Flush(0, 8)), (1, Fence)]),
        only_new
    );
    assert_eq!(
        outcomes([(0, word(0, 1)), (0, Flush(0, 8)), (1, Fence)]),
        either
    );
    assert_eq!(
        outcomes([(0, Flush(0, 8)), (0, word(0, 1)), (0, Fence)]),
        either
    );
    // A drain is the same instruction as a fence, with no flush of the device.
    let drained = || [(0, word(0, 1)), (0, Flush(0, 8)), (0, Drain)];
    assert_eq!(outcomes(drained()), either);
    let [store, flush, drain] = drained();
    assert_eq!(outcomes([store, flush, drain, (1, Fence)]), only_new);

    let stream = || (0, Stream(0, vec![1; 8]));
    assert_eq!(outcomes([stream(), (0, Fence)]), only_new);
    assert_eq!(outcomes([stream(), (0, Drain), (1, Fence)]), only_new);
    assert_eq!(outcomes([stream(), (0, Drain)]), either);
    assert_eq!(outcomes([stream(), (1, Fence)]), either);
}

/// The history of the calls of `script` whose numbers, from 1, are `kept`. Call `n` takes the
/// events from `10 * n` to `10 * n + 5`.
fn history(script: &str, kept: &[usize]) -> Result<History> {
    let mut history = History::new(Model::empty(Tag::default()), Detail::Full);
    let ops = script.parse::<Script>()?.0;
    for &number in kept {
        let call = Call {
            action: ops[number - 1].action.clone(),
            tag: Tag(number as u32),
            span: 10 * number..10 * number + 5,
        };
        history.push(&call).expect("the script is sound");
    }
    Ok(history)
}

#[test]
fn the_oracle_allows_only_prefixes_between_what_was_promised_and_what_had_begun() -> Result<()> {
    let script = "create a; create b; fsync b; create c";
    let whole = history(script, &[1, 2, 3, 4])?;
    for (cut, kept, allowed) in [
        (34, &[][..], true),
        (34, &[1], true),
        (34, &[2], false),
        (35, &[1], false),
        (35, &[1, 2], true),
        (40, &[1, 2, 4], false),
        (41, &[1, 2, 4], true),
    ] {
        let verdict = whole.allows(cut, history(script, kept)?.last());
        assert_eq!(verdict.is_ok(), allowed, "{kept:?} at {cut}");
    }
    Ok(())
}

#[test]
fn the_oracle_lets_bytes_run_ahead_only_in_place_and_lag_only_until_a_sync() -> Result<()> {
    let in_place = "create f; write f 0 9; sync; write f 0 9; fdatasync f";
    let elsewhere = "create f; write f 0 9; truncate f 0; write f 0 9; seal";
    for (script, cut, bytes_of, allowed) in [
        (in_place, 45, 4, true),
        (in_place, 45, 2, true),
        (in_place, 45, 7, false),
        (in_place, 55, 4, true),
        (in_place, 55, 2, false),
        (elsewhere, 55, 2, true),
        (elsewhere, 55, 4, false),
    ] {
        let mut found = history(script, &[1, 2])?.last().clone();
        found.node_mut(1).data.fill(&(0..9), Tag(bytes_of));
        let verdict = history(script, &[1, 2, 3, 4, 5])?.allows(cut, &found);
        assert_eq!(
            verdict.is_ok(),
            allowed,
            "{script}: call {bytes_of}'s bytes at {cut}"
        );
    }
    Ok(())
}

#[test]
fn after_a_death_the_oracle_wants_all_that_returned_and_nothing_that_had_not_begun() -> Result<()> {
    let script = "create a; create b; create c";
    for (death, kept, allowed) in [
        (24, &[][..], false),
        (24, &[1], true),
        (24, &[1, 2], true),
        (24, &[1, 2, 3], false),
        (25, &[1], false),
        (30, &[1, 2, 3], false),
    ] {
        let mut left = history(script, &[1, 2, 3])?.ended_at(death);
        left.promise_returned(9);
        let found = history(script, kept)?;
        assert_eq!(
            left.allows(9, found.last()).is_ok(),
            allowed,
            "{kept:?} at {death}"
        );
        // Until the recall has ended, a cut can take them all.
        assert!(left.allows(8, history(script, &[])?.last()).is_ok());
    }
    Ok(())
}
