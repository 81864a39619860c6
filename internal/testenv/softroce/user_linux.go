package softroce

import (
	"errors"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// DropRoot makes this process an ordinary user's for good, as a daemon does that
// was started as root.
func DropRoot(tb testing.TB) {
	tb.Helper()
	const nobody = 65534
	if os.Getuid() != nobody {
		require.NoError(tb, errors.Join(syscall.Setgroups(nil), syscall.Setgid(nobody), syscall.Setuid(nobody)))
	}
}
