// Package softroce lets tests use the devices of the guest that
// scripts/softroce-vm boots. Name such a test TestGuest*, and
// scripts/softroce-suite runs it there. Anywhere else it is skipped, so that no
// test removes a device from a real host.
package softroce

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

// A Device is a software RDMA device.
type Device struct {
	Name string     // of the RDMA device
	Link string     // the network interface beneath it
	Addr netip.Addr // of that interface
}

// Devices returns the guest's two Soft-RoCE devices, each of which reaches only its
// own address, and ends a test that is not in the guest.
func Devices(tb testing.TB) (first, second Device) {
	tb.Helper()
	requireGuest(tb)
	first = Device{"rxe0", "path0", netip.MustParseAddr("192.0.2.1")}
	second = Device{"rxe1", "path1", netip.MustParseAddr("198.51.100.1")}
	for _, d := range []Device{first, second} {
		if os.Remove(d.downMark()) == nil {
			d.Remove(tb)()
		}
	}
	return first, second
}

func requireGuest(tb testing.TB) {
	tb.Helper()
	if os.Getenv("ASYNCMSGR_GUEST") == "" {
		testenv.Missing(tb, "verbs", "this is not the Soft-RoCE guest (scripts/softroce-suite boots it)")
	}
}

// downMark is a file that exists if the device's port has been down.
func (d Device) downMark() string { return filepath.Join(os.TempDir(), d.Name+".was-down") }

// AnyPort returns an address on the device to listen on.
func (d Device) AnyPort() string { return netip.AddrPortFrom(d.Addr, 0).String() }

// Remove deletes the device, as if the card had been pulled, and returns a
// function that adds it again. That happens anyway when the test ends.
// Soft-RoCE makes Remove wait until every process has closed the device.
func (d Device) Remove(tb testing.TB) (restore func()) {
	tb.Helper()
	run(tb, "rdma", "link", "delete", d.Name)
	return undo(tb, func() {
		run(tb, "rdma", "link", "add", d.Name, "type", "rxe", "netdev", d.Link)
		run(tb, "chmod", "-R", "a+rw", "/dev/infiniband")
	})
}

// Down takes the device's port down, and returns a function that brings it up.
// That happens anyway when the test ends.
//
// Soft-RoCE leaves the queue pair that carries rdma_cm's messages in the error
// state, so rdma_cm does not work again until [Devices] has replaced the device.
func (d Device) Down(tb testing.TB) (restore func()) {
	tb.Helper()
	require.NoError(tb, os.WriteFile(d.downMark(), nil, 0o600))
	run(tb, "ip", "link", "set", d.Link, "down")
	return undo(tb, func() { run(tb, "ip", "link", "set", d.Link, "up") })
}

func undo(tb testing.TB, fn func()) func() {
	done := false
	once := func() {
		if !done {
			done = true
			fn()
		}
	}
	tb.Cleanup(once)
	return once
}

// Counter reads one of the device's own counters, such as "sent_pkts" or
// "send_rnr_err".
func (d Device) Counter(tb testing.TB, name string) uint64 {
	tb.Helper()
	dir := filepath.Join("/sys/class/infiniband", d.Name, "ports/1/hw_counters")
	// The kernel otherwise serves values that are some milliseconds old.
	require.NoError(tb, os.WriteFile(filepath.Join(dir, "lifespan"), []byte("0"), 0))
	text, err := os.ReadFile(filepath.Join(dir, name))
	require.NoError(tb, err)
	value, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
	require.NoError(tb, err)
	return value
}

// NotReady counts the times that a send has found no receive posted.
func (d Device) NotReady(tb testing.TB) uint64 {
	tb.Helper()
	return d.Counter(tb, "send_rnr_err") + d.Counter(tb, "rcvd_rnr_err")
}

// Resources counts a device's objects, as the kernel sees them.
type Resources struct {
	Contexts          int `json:"ctx"`
	ProtectionDomains int `json:"pd"`
	CompletionQueues  int `json:"cq"`
	SharedQueues      int `json:"srq"`
	QueuePairs        int `json:"qp"`
	Registrations     int `json:"mr"`
	CMIDs             int `json:"cm_id"`
}

// Resources returns what all processes, and the kernel, hold on the device.
func (d Device) Resources(tb testing.TB) Resources {
	tb.Helper()
	var devices []Resources
	require.NoError(tb, json.Unmarshal(run(tb, "rdma", "-j", "resource", "show", d.Name), &devices))
	require.Len(tb, devices, 1)
	return devices[0]
}

// Unprivileged returns a program that runs the named one as an ordinary user,
// who may pin only so many bytes.
func Unprivileged(tb testing.TB, name string, memlock int) (path string) {
	tb.Helper()
	original, err := exec.LookPath(name)
	require.NoError(tb, err)
	script := fmt.Sprintf("#!/bin/sh\nexec prlimit --memlock=%d setpriv --reuid=65534 --regid=65534 --clear-groups %s \"$@\"\n",
		memlock, quote(original))
	path = filepath.Join(tb.TempDir(), name)
	require.NoError(tb, os.WriteFile(path, []byte(script), 0o700))
	return path
}

func shell(tb testing.TB, script string) {
	tb.Helper()
	run(tb, "sh", "-ec", script)
}

func run(tb testing.TB, name string, args ...string) []byte {
	tb.Helper()
	output, err := exec.Command(name, args...).CombinedOutput()
	require.NoError(tb, err, "%s %s: %s", name, strings.Join(args, " "), output)
	return output
}
