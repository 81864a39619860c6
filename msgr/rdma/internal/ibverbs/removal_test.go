//go:build linux && cgo

package ibverbs

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

func TestOpeningADeviceThatIsBeingRemoved(t *testing.T) {
	testenv.NoLeaks(t)
	events, other, err := os.Pipe()
	require.NoError(t, err)
	defer events.Close()
	defer other.Close()
	class := t.TempDir()

	_, err = watchRemoval(filepath.Join(class, "uverbs0"), int(events.Fd()))
	assert.ErrorIs(t, err, verbs.ErrNoDevice)

	w, err := watchRemoval(filepath.Join(class, "no-sysfs", "uverbs0"), int(events.Fd()))
	require.NoError(t, err, "without sysfs, nothing can be told")
	assert.False(t, w.removed())
	w.close()
}
