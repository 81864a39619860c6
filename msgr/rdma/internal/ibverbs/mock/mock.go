//go:build linux

package mock

/*
#cgo LDFLAGS: -ldl
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include "library/controls.h"

#define CONTROL(name, type) \
	static void name(type argument) { ((void (*)(type))dlsym(RTLD_DEFAULT, "mock_" #name))(argument); }
CONTROL(play, struct traits *)
CONTROL(count, struct counts *)
CONTROL(cause, enum incident)
*/
import "C"

import (
	"embed"
	"io/fs"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/drivers"
)

// The devices' addresses, and one at which rdma_cm finds a peer that never answers.
var (
	First  = netip.MustParseAddr("127.0.0.1")
	Second = netip.MustParseAddr("127.0.0.2")
	Silent = netip.MustParseAddr("192.0.2.1")
)

//go:embed library
var library embed.FS

// Loaded reports whether this process has the mock. If not, it runs the top-level
// test in one that does.
func Loaded(t *testing.T) bool {
	if testenv.InChild() {
		return true
	}
	if exec.Command("cc", "-fsyntax-only", "-include", "infiniband/verbs.h", "-x", "c", os.DevNull).Run() != nil {
		testenv.Missing(t, "headers", "cc or rdma-core's headers are not installed")
	}
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, library))
	sources, err := fs.Glob(library, "library/*.c")
	require.NoError(t, err)

	// dlopen finds a library that is already loaded by this name.
	const name = "libibverbs.so.1"
	compile := exec.Command("cc", append([]string{"-shared", "-fPIC", "-Wl,-Bsymbolic,-soname," + name, "-o", name}, sources...)...)
	compile.Dir = dir
	output, err := compile.CombinedOutput()
	require.NoError(t, err, "%s", output)

	testenv.PassInChild(t, "LD_PRELOAD="+filepath.Join(dir, name))
	return false
}

// Host says what is unusual about the machine.
type Host struct {
	// DroppedRoot gives each thread credentials of its own, as setuid does.
	DroppedRoot bool
	// OldKernel fails a query of the whole GID table, for its one foreign entry.
	OldKernel bool
	// NoExtensions leaves out the extended verbs.
	NoExtensions bool
	// Unreliable makes the devices like EFA.
	Unreliable bool
	// OverlooksFirstSend makes iWARP's listening end notice the first send only when a
	// second follows, as Soft-iWARP does if the first is quick.
	OverlooksFirstSend bool
}

// Play makes the devices behave as the profile says until the test ends, by when all
// that was made on them must have been destroyed.
func Play(t *testing.T, p drivers.Profile, host Host) {
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, "device"), 0o700))
	require.NoError(t, os.Symlink(p.Driver, filepath.Join(dir, "device", "driver")))
	sysfs := C.CString(dir)
	defer C.free(unsafe.Pointer(sysfs))
	C.play(&C.struct_traits{
		fabric: uint32(p.Fabric), vendor: C.int(p.Vendor), sysfs: sysfs,
		max_segments: C.int(p.MaxSegments), max_inline: C.int(p.MaxInline), max_depth: C.int(p.MaxDepth),
		max_cq_depth: C.int(p.MaxCQDepth), max_srq_depth: C.int(p.MaxSRQDepth),
		max_reads_in: C.int(p.MaxReadsIn), max_reads_out: C.int(p.MaxReadsOut),
		claims_windows: C.bool(p.ClaimsWindows), windows: C.bool(p.Windows), claims_clock: C.bool(p.ClaimsClock), clock: C.bool(p.Clock),
		no_srq_in_library: C.bool(p.NoSRQInLibrary), lid: C.int(p.LID), global_paths_only: C.bool(p.GlobalPathsOnly),
		refusal: C.int(p.Refusal), clamps_depth: C.bool(p.ClampsDepth), negative_errors: C.bool(p.NegativeErrors),
		no_posts_after_error: C.bool(p.NoPostsAfterError), drained: uint32(p.Drained), loses_read_depth: C.bool(p.LosesReadDepth),

		dropped_root: C.bool(host.DroppedRoot), old_kernel: C.bool(host.OldKernel),
		no_extensions: C.bool(host.NoExtensions), unreliable: C.bool(host.Unreliable), overlooks_first_send: C.bool(host.OverlooksFirstSend),
	})
	t.Cleanup(func() { assert.Zero(t, Count().Objects, "objects are left on the devices") })
}

// EachDriver runs a test on every profile.
func EachDriver(t *testing.T, test func(*testing.T, drivers.Profile)) {
	for _, p := range drivers.All {
		t.Run(p.Name, func(t *testing.T) {
			Play(t, p, Host{})
			test(t, p)
		})
	}
}

// Counts says what the library has seen since Play.
type Counts struct {
	Objects       int // that exist now
	Queries       int // of devices and ports, each of which would go to the firmware
	Registrations int
	Relaxed       int // registrations with relaxed ordering
	Waiting       int // rdma_cm commands that are waiting for a silent peer now
	Partition     int // the index that the last queue pair was given
}

// Count returns the counts.
func Count() Counts {
	var c C.struct_counts
	C.count(&c)
	return Counts{int(c.objects), int(c.queries), int(c.registrations), int(c.relaxed), int(c.waiting), int(c.partition)}
}

// FailOver moves every address to another port of its bond.
func FailOver() { C.cause(C.FAIL_OVER) }

// ChangeGIDs reports a change to the GID tables.
func ChangeGIDs() { C.cause(C.CHANGE_GIDS) }

// RemoveDevices pulls the cards.
func RemoveDevices() { C.cause(C.REMOVE_DEVICES) }

// EndWaits makes iWARP give up on silent peers, from now on.
func EndWaits() { C.cause(C.END_WAITS) }
