//go:build linux

package shm

import (
	"encoding/binary"
	"math"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestABellThatIsFullAndBlockingStillRings(t *testing.T) {
	a, b := newSides(t, Profile{})
	near, far := join(a, b)
	require.NoError(t, unix.SetNonblock(int(far.link.bell), false))
	_, err := unix.Write(int(far.link.bell), binary.NativeEndian.AppendUint64(nil, math.MaxUint64-2))
	require.NoError(t, err)
	b.poll()

	require.NoError(t, b.cq.Arm())
	require.False(t, b.rung())
	a.send(near, hello)
	assert.True(t, b.rung())
}

func TestAPipeIsNoBell(t *testing.T) {
	r, w, err := os.Pipe()
	require.NoError(t, err)
	defer r.Close()
	defer w.Close()
	_, err = bellFrom(int(w.Fd()))
	assert.ErrorContains(t, err, "other than an eventfd")
}

func TestAnEndThatHadNoDescriptorForThePeersBellRingsByTheLink(t *testing.T) {
	a, b := newSides(t, Profile{})
	near, _ := join(a, b)
	near.link.peerBell.close()
	near.link.peerBell = noBell

	require.NoError(t, b.cq.Arm())
	require.False(t, b.rung())
	a.send(near, hello)
	assert.True(t, b.rung())
}
