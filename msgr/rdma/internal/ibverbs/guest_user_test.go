//go:build linux

package ibverbs_test

import (
	"os"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/internal/testenv/softroce"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// onNewThread runs fn on a thread that no other call has used, and then ends it.
func onNewThread(fn func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		fn()
	}()
	<-done
}

func TestGuestCMAfterDroppingRoot(t *testing.T) {
	device, _ := softroce.Devices(t)
	if !testenv.InChild() {
		testenv.PassInChild(t)
		return
	}
	const nobody = 65534
	r := newCMRig(t, device)
	earlier := r.connect().client
	require.NoError(t, syscall.Setuid(nobody))
	testCMOnManyThreads(r, earlier)
}

// testCMOnManyThreads uses a listener and a connection, and makes more, on threads
// that did not open them.
func testCMOnManyThreads(r *cmRig, earlier verbs.CMID) {
	onNewThread(earlier.Close)
	r.expect(verbs.CMDisconnected)
	for range 3 {
		onNewThread(func() { r.connect() })
	}
	onNewThread(r.listenEverywhere)
	r.connect()
}

func TestGuestCMWildcardServesIPv4DespiteTheSetting(t *testing.T) {
	device, _ := softroce.Devices(t)
	const setting = "/proc/sys/net/ipv6/bindv6only"
	require.NoError(t, os.WriteFile(setting, []byte("1"), 0))
	defer func() { require.NoError(t, os.WriteFile(setting, []byte("0"), 0)) }()

	r := newCMRig(t, device)
	r.listenEverywhere()
	r.connect()
}
