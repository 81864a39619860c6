// Package footprint_test checks what a program pays for importing our packages.
package footprint_test

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/asyncmsgr/asyncmsgr"

// list prints each package outside the standard library that the given ones
// link, in the format, and returns the distinct words.
func list(t *testing.T, format string, packages ...string) []string {
	cmd := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", "{{if not .Standard}}"+format+"{{end}}")
	for _, name := range packages {
		cmd.Args = append(cmd.Args, module+"/"+name)
	}
	cmd.Env, cmd.Stderr = append(os.Environ(), "CGO_ENABLED=1"), t.Output()
	output, err := cmd.Output()
	require.NoError(t, err)
	return slices.Compact(slices.Sorted(strings.FieldsSeq(string(output))))
}

func TestTCPProgramsLinkLittle(t *testing.T) {
	want := []string{
		"github.com/KimMachineGun/automemlimit",
		module,
		"github.com/google/btree",
		"github.com/mattn/go-colorable", // zerolog's
		"github.com/mattn/go-isatty",    // zerolog's
		"github.com/pbnjay/memory",      // automemlimit's
		"github.com/rs/zerolog",
		"golang.org/x/sys",
	}
	assert.Equal(t, want, list(t, "{{.Module.Path}}", "examples/echo"))
	assert.Equal(t, want, list(t, "{{.Module.Path}}", "msgr/admin", "msgr/netconn", "msgr/multipath", "msgr/msgrtest"))
}

func TestOnlyGRPCMsgrLinksGRPC(t *testing.T) {
	const grpc = "google.golang.org/grpc"
	assert.NotContains(t, list(t, "{{.Module.Path}}", "cmd/...", "msgr/prom", "msgr/mtls", "msgr/cephx", "msgr/compress"), grpc)
	assert.Contains(t, list(t, "{{.Module.Path}}", "msgr/grpcmsgr"), grpc)
}

func TestOnlyRDMALinksCgo(t *testing.T) {
	const withCgo = "{{if .CgoFiles}}{{.ImportPath}}{{end}}"
	assert.Empty(t, list(t, withCgo, "examples/echo", "msgr/admin", "msgr/prom", "msgr/netconn", "msgr/multipath"))
	assert.NotEmpty(t, list(t, withCgo, "msgr/rdma"), "the check would miss cgo")
}
