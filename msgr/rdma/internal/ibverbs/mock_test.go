//go:build cgo

package ibverbs_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/ibverbs"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

// withLibrary reports whether this process loads the given C source in place of
// libibverbs. If not, it runs the test in one that does.
func withLibrary(t *testing.T, source string) bool {
	if testenv.InChild() {
		return true
	}
	if exec.Command("cc", "-fsyntax-only", "-include", "infiniband/verbs.h", "-x", "c", os.DevNull).Run() != nil {
		testenv.Missing(t, "headers", "cc or rdma-core's headers are not installed")
	}
	dir := t.TempDir()
	output, err := exec.Command("cc", "-shared", "-fPIC", "-o", filepath.Join(dir, "libibverbs.so.1"), "-x", "c", source).CombinedOutput()
	require.NoError(t, err, "%s", output)

	testenv.PassInChild(t, "LD_LIBRARY_PATH="+dir)
	return false
}

func TestLibraryThatIsTooOld(t *testing.T) {
	if withLibrary(t, os.DevNull) {
		_, err := ibverbs.Load()
		assert.ErrorIs(t, err, verbs.ErrNoDevice)
		assert.ErrorContains(t, err, "undefined symbol: ibv_get_device_list); install rdma-core 32 or later")
	}
}

func TestCardsUnlikeSoftRoCE(t *testing.T) {
	if !withLibrary(t, "testdata/mock.c") {
		return
	}
	testenv.NoLeaks(t)
	config := verbs.CQConfig{Timestamps: true}

	t.Run("a clock", func(t *testing.T) {
		r := newRig(t, verbs.Selector{Device: "timed"}, config)
		now, _ := r.device.Clock()
		assert.Equal(t, 24*time.Hour, now)

		a, _ := r.pair(nil)
		r.send(a, verbs.Send{ID: 1}, verbs.Send{ID: 2}, verbs.Send{ID: 3})
		var got []verbs.Completion
		for _, want := range []int{2, 1, 0} {
			completions := make([]verbs.Completion, 2)
			n, err := r.cq.Poll(completions)
			require.NoError(t, err)
			require.Equal(t, want, n)
			got = append(got, completions[:n]...)
		}
		for i, c := range got {
			assert.Equal(t, verbs.Completion{ID: verbs.RequestID(i + 1), QP: 77, Op: verbs.OpSend, DeviceTime: time.Duration(i+1) * time.Microsecond}, c)
		}
	})

	t.Run("a clock that cannot be read", func(t *testing.T) {
		r := newRig(t, verbs.Selector{Device: "claimer"}, config)
		_, timed := r.device.Clock()
		assert.False(t, timed)
		r.send(r.newQP(verbs.QPConfig{}), verbs.Send{ID: 1})
		completions := make([]verbs.Completion, 1)
		_, err := r.cq.Poll(completions)
		require.NoError(t, err)
		assert.Equal(t, verbs.Completion{ID: 1, QP: 77, Op: verbs.OpSend}, completions[0])
	})

	t.Run("a path that the port cannot take", func(t *testing.T) {
		qp := newRig(t, verbs.Selector{Device: "timed"}, config).newQP(verbs.QPConfig{})
		assert.ErrorContains(t, qp.Connect(verbs.Route{MTU: 4096}), "whose MTU is 2048, cannot use a path MTU of 4096")
		assert.ErrorContains(t, qp.Connect(verbs.Route{MTU: 1000}), "cannot use a path MTU of 1000")
		assert.ErrorContains(t, qp.Connect(verbs.Route{MTU: 1024, Peer: verbs.Endpoint{QP: 1 << 24}}), "more than 24 bits")
	})

	t.Run("iWARP, removed", func(t *testing.T) {
		r := openRig(t, verbs.Port{Device: "picky"}, config)
		assert.Equal(t, verbs.Limits{MaxSegments: 3, MaxReads: 8, PinsMemory: true, ExposedSinks: true, SlowControl: true, NoDrainEvent: true, EarlySendCompletion: true}, r.device.Limits())
		_, err := r.cq.CreateSRQ(1)
		assert.ErrorIs(t, err, verbs.ErrUnsupported)

		qp := r.newQP(verbs.QPConfig{})
		assert.Equal(t, 48, qp.MaxInline())
		posted, err := qp.PostSends(make([]verbs.Send, 200))
		assert.Equal(t, 100, posted)
		assert.ErrorIs(t, err, syscall.ENOMEM)

		assert.Equal(t, verbs.DeviceFailed, r.device.TakeEvents(nil)[0].Kind)
	})
}
