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
fn doctor_offers_debians_kernel_for_another_version_of_linux() {
    let shell = Shell::new();
    shell.ok(&format!("{MACHINE}; put proc/sys/kernel/osrelease 6.12.9"));
    assert!(advice(&shell, 1, "kernel").starts_with("problem apt install -t trixie-backports"));
}

#[test]
fn doctor_finds_character_devices_and_says_which_are_volatile() {
    let shell = Shell::new();
    shell.ok(&format!(
        "{MACHINE}; rm -r sys/bus/nd; mkdir -p sys/bus/dax/devices
        put sys/devices/region0/dax_region0/dax0.0/size 1073741824
        put sys/devices/region0/dax_region0/dax0.1/size 0
        ln -sr sys/devices/region0/dax_region0/* sys/bus/dax/devices
        ln -s ../drivers/kmem sys/bus/dax/devices/dax0.0/driver"
    ));
    let from_ram = "problem daxctl reconfigure-device --mode=devdax --force dax0.0 && daxctl";
    assert!(advice(&shell, 1, "dax0.0").starts_with(from_ram));
    let said = shell.exits(1, "pmfs doctor --root .");
    assert!(said.contains("dax0.0: the memory is volatile"), "{said}");
    assert!(!said.contains("dax0.1") && !said.contains("no persistent"));

    shell.ok("echo nd_pmem >sys/devices/region0/devtype
        ln -sfn ../drivers/fsdev_dax sys/bus/dax/devices/dax0.0/driver");
    assert_eq!(advice(&shell, 0, "dax0.0"), "ok ");
    assert!(!shell.ok("pmfs doctor --root .").contains("volatile"));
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

/// The verdict on `subject` and the message, for each check of it, once `setup` has run.
fn said(shell: &Shell, setup: &str, subject: &str) -> String {
    let report = shell.ok(&format!("{setup}; pmfs doctor --root . || true"));
    let lines = report
        .lines()
        .filter(|it| it.contains(&format!(" {subject}: ")));
    lines.collect::<Vec<_>>().join("\n")
}

#[test]
fn doctor_calls_only_zeros_blank() {
    let shell = Shell::new();
    shell.ok(&format!("{MACHINE}; echo 1 >sys/block/pmem0/queue/dax"));
    let of = |size: &str, at: u64| {
        let dirty = format!("dd if=/dev/urandom of=dev/pmem0 bs=1M seek={at} count=2 conv=notrunc");
        let blank = said(
            &shell,
            &format!("rm -f dev/*; truncate -s {size} dev/pmem0"),
            "/dev/pmem0",
        );
        let used = said(&shell, &dirty, "/dev/pmem0");
        assert!(
            used.starts_with("warning") && used.contains("unknown kind"),
            "{used}"
        );
        assert!(!shell.run("pmfs doctor --root .").out.contains("pmfs mkfs"));
        blank
    };
    assert_eq!(of("40M", 21), "ok       /dev/pmem0: blank");
    for (size, at) in [("1G", 333), ("1T", 1), ("1T", (1 << 20) - 2)] {
        assert!(of(size, at).ends_with("iB"));
    }
}

#[test]
fn doctor_tells_what_follows_from_the_persistence_domain() {
    let shell = Shell::new();
    // As in sysfs, a namespace lies in its region, which lies in its bus.
    shell.ok(&format!(
        "{MACHINE}; echo 1 >sys/block/pmem0/queue/dax; mkdir bus sys/block/pmem0/dax; nd=sys/bus/nd/devices
        mv $nd/region0 bus; mv $nd/namespace0.0 bus/region0; ln -sr bus/region0 bus/region0/name* $nd"
    ));
    let domain = "bus/region0/persistence_domain";
    for (setup, verdict, part) in [
        ("echo virtio-pmem >bus/provider", "ok", "asks the host"),
        ("echo e820 >bus/provider", "warning", "memmap="),
        ("echo ACPI.NFIT >bus/provider", "warning", "no flush hints"),
        (
            "echo 1 >bus/region0/deep_flush",
            "warning",
            "also flushes the device",
        ),
        (
            &format!("echo memory_controller >{domain}"),
            "ok",
            "written back and fenced",
        ),
        (
            &format!("echo cpu_cache >{domain}"),
            "ok",
            "saves the CPU's caches",
        ),
        (
            "echo nd_volatile >bus/region0/devtype",
            "warning",
            "loses everything",
        ),
    ] {
        let line = said(&shell, setup, "region0");
        assert!(line.starts_with(verdict) && line.contains(part), "{line}");
    }
    let off = "echo nd_pmem >bus/region0/devtype; echo 0 >sys/block/pmem0/dax/write_cache";
    assert!(!said(&shell, off, "namespace0.0").contains("problem"));
    assert!(said(&shell, &format!("rm {domain}"), "namespace0.0").contains("problem"));
}
