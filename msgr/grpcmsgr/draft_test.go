package grpcmsgr

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
)

func TestLargeValuesAreEncodedInThePoolUntilItIsHalfFull(t *testing.T) {
	pool, err := chunkpool.New(chunkpool.Config{MaxBytes: 16 << 20})
	require.NoError(t, err)
	defer func() { assert.NoError(t, pool.Close()) }()
	e, value := defaultEncoder(), wrapperspb.Bytes(make([]byte, 1<<20-10))
	want, err := proto.Marshal(value)
	require.NoError(t, err)
	for i := range 20 {
		d := newDraft(pool)
		defer d.free()
		require.NoError(t, e.encode(d, value))
		assert.Equal(t, want, d.message.Bufs[0].Bytes())
		assert.Equal(t, i < 8, d.message.Bufs[0].Region() != nil, "draft %d", i)
	}
}
