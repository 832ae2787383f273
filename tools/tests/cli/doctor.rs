// SPDX-License-Identifier: GPL-2.0

//! doctor and stats, on imitations of /sys.

use crate::Shell;

/// A machine with Linux 7.3, the modules installed, and one raw namespace.
const MACHINE: &str = "
    put() { mkdir -p \"$(dirname \"$1\")\"; echo \"$2\" >\"$1\"; }
    put proc/sys/kernel/osrelease 7.3.1-x
    put lib/modules/7.3.1-x/modules.dep 'updates/dkms/pmfs_rs.ko.xz:'
    put sys/bus/nd/devices/region0/available_size 0
    put sys/bus/nd/devices/namespace0.1/size 0
    put sys/bus/nd/devices/namespace0.0/size 4194304
    put sys/bus/nd/devices/namespace0.0/mode raw
    put sys/bus/nd/devices/namespace0.0/block/pmem0/dev 259:0
    put sys/block/pmem0/queue/dax 0
    mkdir boot dev";

/// The verdict on `subject`, and the fix.
fn advice(shell: &Shell, status: i32, subject: &str) -> String {
    let report = shell.json(status, "pmfs doctor --json --root .");
    let checks = report["checks"].as_array().unwrap();
    let check = checks.iter().find(|it| it["subject"] == subject).unwrap();
    format!(
        "{} {}",
        check["status"].as_str().unwrap(),
        check["fix"].as_str().unwrap_or("")
    )
}

#[test]
fn doctor_gives_the_command_that_fixes_each_problem() {
    let shell = Shell::new();
    shell.ok(MACHINE);
    let required = concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging/required-options");
    shell.ok(&format!(
        "sed -n '/FS_DAX/d; s/^\\(CONFIG\\S*\\) .*/\\1=y/p' '{required}' >boot/config-7.3.1-x"
    ));
    assert!(shell
        .exits(1, "pmfs doctor --root .")
        .contains("it lacks CONFIG_FS_DAX"));
    assert!(advice(&shell, 1, "kernel")
        .starts_with("problem make kernel-package CONFIG=/boot/config-7.3.1-x"));
    assert_eq!(advice(&shell, 1, "pmfs_rs"), "warning modprobe pmfs_rs");
    let reconfigure = "problem ndctl create-namespace --force --reconfig=namespace0.0 --mode=fsdax";
    assert!(advice(&shell, 1, "namespace0.0").starts_with(reconfigure));

    shell.ok(
        "echo CONFIG_FS_DAX=y >>boot/config-7.3.1-x; echo 1 >sys/block/pmem0/queue/dax
        truncate -s 4M dev/pmem0",
    );
    assert_eq!(advice(&shell, 0, "/dev/pmem0"), "ok pmfs mkfs /dev/pmem0");
    shell.ok("pmfs mkfs dev/pmem0 3M");
    assert_eq!(
        advice(&shell, 0, "/dev/pmem0"),
        "warning pmfs grow /dev/pmem0"
    );
    shell.ok("dd if=/dev/zero of=dev/pmem0 count=1 conv=notrunc");
    assert_eq!(
        advice(&shell, 1, "/dev/pmem0"),
        "problem fsck.pmfs_rs -y /dev/pmem0"
    );
    shell.ok("rm -r sys/bus");
    assert!(advice(&shell, 1, "memory").starts_with("problem modprobe"));
}

#[test]
fn stats_names_what_is_missing() {
    let shell = Shell::new();
    shell.refuses("pmfs stats --debugfs .", "mount -t debugfs");
    shell.refuses("mkdir block; pmfs stats --debugfs .", "modprobe");
    shell.ok("mkdir -p pmfs_rs/pmem0; echo 'batches 3' >pmfs_rs/pmem0/counters");
    let reports = shell.ok("pmfs stats --debugfs . --json 1ms 3");
    assert_eq!(reports.matches(r#""totals":{"batches":3}"#).count(), 3);
}
