package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const want = `put small: 5 bytes
put large: 1048576 bytes
get small: OK "hello"
get missing: NotFound ""
list: large
list: small
`

func TestTheServiceDoesTheSameOnEach(t *testing.T) {
	for _, on := range []string{"grpc-go", "tcp", "rdma"} {
		var out strings.Builder
		require.NoError(t, run(on, "127.0.0.1:0", &out), on)
		assert.Equal(t, want, out.String(), on)
	}
	assert.ErrorContains(t, run("udp", "", nil), "must be grpc-go, tcp or rdma")
}
