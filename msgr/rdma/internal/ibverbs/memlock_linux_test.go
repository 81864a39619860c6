package ibverbs

import (
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/asyncmsgr/asyncmsgr/internal/testenv"
)

func TestMemlockLimitInARootlessContainer(t *testing.T) {
	const inside, limit = "ASYNCMSGR_TEST_ROOTLESS", 64 << 10
	if os.Getenv(inside) != "" {
		require.NoError(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: limit, Max: limit}))
		bytes, limited := MemlockLimit()
		assert.True(t, limited)
		assert.EqualValues(t, limit, bytes)
		return
	}

	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), inside+"=1")
	child.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER, UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}}
	output, err := child.CombinedOutput()
	if child.Process == nil {
		testenv.Missing(t, "namespaces", "this host allows no user namespace: "+err.Error())
	}
	assert.NoError(t, err, "%s", output)
}

// The capability counts only where every user is mapped.
func TestFirstUserNamespace(t *testing.T) {
	assert.True(t, mapsEveryUser("         0          0 4294967295\n"))
	assert.False(t, mapsEveryUser("         0       1000          1\n         1     100000      65536\n"))
}
