// SPDX-License-Identifier: GPL-2.0

//! The `pmfs` command on image files, run as a user runs it. What needs a block device or root is
//! in the guest's tests.

mod archives;
mod building;
mod check;
mod coffers;
mod doctor;
mod files;
mod format;

use std::fs;
use std::os::unix::fs::{symlink, FileExt as _};
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

/// An empty directory, with the program on the PATH under all its names.
struct Shell {
    dir: TempDir,
    bin: TempDir,
}

struct Ran {
    status: i32,
    out: String,
    err: String,
}

impl Shell {
    fn new() -> Self {
        let [dir, bin] = [(); 2].map(|()| TempDir::new().unwrap());
        for name in ["pmfs", "mkfs.pmfs_rs", "fsck.pmfs_rs"] {
            symlink(env!("CARGO_BIN_EXE_pmfs"), bin.path().join(name)).unwrap();
        }
        Self { dir, bin }
    }

    /// With the fuzzer's sample `name` in the file `img`.
    fn with_sample(name: &str) -> Self {
        let shell = Self::new();
        fs::write(
            shell.path("img"),
            pmfs_fuzz::sample::named(name).image.bytes(),
        )
        .unwrap();
        shell
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn image(&self) -> Vec<u8> {
        fs::read(self.path("img")).unwrap()
    }

    fn overwrite(&self, at: u64, bytes: &[u8]) {
        let image = fs::File::options().write(true).open(self.path("img"));
        image.unwrap().write_all_at(bytes, at).unwrap();
    }

    fn run(&self, script: &str) -> Ran {
        let path = format!(
            "{}:/usr/sbin:/usr/bin:/sbin:/bin",
            self.bin.path().display()
        );
        let mut bash = Command::new("bash");
        bash.args(["-euo", "pipefail", "-c", script]);
        let output = bash
            .current_dir(&self.dir)
            .env("PATH", path)
            .output()
            .unwrap();
        Ran {
            status: output.status.code().unwrap_or(-1),
            out: String::from_utf8_lossy(&output.stdout).into(),
            err: String::from_utf8_lossy(&output.stderr).into(),
        }
    }

    /// Runs `script`, which must exit with `status`, and returns its output.
    #[track_caller]
    fn exits(&self, status: i32, script: &str) -> String {
        let ran = self.run(script);
        assert_eq!(ran.status, status, "{script}\n{}{}", ran.out, ran.err);
        ran.out
    }

    #[track_caller]
    fn ok(&self, script: &str) -> String {
        self.exits(0, script)
    }

    #[track_caller]
    fn json(&self, status: i32, script: &str) -> Value {
        serde_json::from_str(&self.exits(status, script)).unwrap()
    }

    /// `script` must fail, say `cause`, and leave `img` as it was.
    #[track_caller]
    fn refuses(&self, script: &str, cause: &str) -> i32 {
        let before = fs::read(self.path("img")).ok();
        let ran = self.run(script);
        assert!(
            ran.status > 0 && ran.err.contains(cause),
            "{script}: {}",
            ran.err
        );
        assert!(before == fs::read(self.path("img")).ok(), "{script} wrote");
        ran.status
    }

    /// Runs `command` on `img` as it is now, killed at each of its writes in turn, and calls
    /// `then` after each time. Returns how many times that was.
    fn kill_at_each_write(&self, command: &str, then: impl Fn()) -> u32 {
        let before = self.image();
        let is_killed = |write: &u32| {
            fs::write(self.path("img"), &before).unwrap();
            let inject = format!("-e trace=pwrite64 -e inject=pwrite64:signal=KILL:when={write}");
            let ran = self.run(&format!("rm -f undo; strace {inject} {command}"));
            then();
            ran.err.contains("killed by SIGKILL")
        };
        (1..).take_while(is_killed).count() as u32
    }
}

#[test]
fn manuals_and_completions_cover_every_command() {
    let shell = Shell::new();
    shell.ok("pmfs generate share");
    let commands = "cat check doctor extract grow info ls mkfs scrub stats tune undo";
    shell.ok(&format!(
        "cd share; for name in {commands}; do
            grep -q '^.SH EXAMPLES' man/man8/pmfs-$name.8
            grep -qw $name bash-completion/completions/pmfs zsh/*/_pmfs fish/*/pmfs.fish
        done
        grep -q undo man/man8/fsck.pmfs_rs.8; grep -q label man/man8/mkfs.pmfs_rs.8
        bash -n bash-completion/completions/pmfs"
    ));
}
