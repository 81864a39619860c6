package admin_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

func TestOnlyTheOwnerGetsIn(t *testing.T) {
	d := newDaemon(t)
	info, err := os.Stat(d.path)
	require.NoError(t, err)
	assert.Equal(t, os.ModeSocket|0o600, info.Mode())
	if os.Geteuid() != 0 {
		t.Skip("only root can act as another user")
	}

	const nobody = 65534
	require.NoError(t, os.Chmod(filepath.Dir(d.path), 0o755))
	require.NoError(t, os.Chmod(d.path, 0o666))
	result := make(chan error)
	go func() {
		// The raw call changes only this thread's user.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		const unchanged = ^uintptr(0)
		_, _, _ = syscall.RawSyscall(syscall.SYS_SETRESUID, unchanged, nobody, unchanged)
		_, err := d.call("status", nil)
		_, _, _ = syscall.RawSyscall(syscall.SYS_SETRESUID, unchanged, 0, unchanged)
		result <- err
	}()
	assert.ErrorContains(t, testenv.Receive(t, result), fmt.Sprintf("for user 0, not %d", nobody))
}
