package grpcmsgr

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func FuzzTerms(f *testing.F) {
	for _, seed := range []string{"", "\x00", "\x80\x80\x80\x02json", "\x80", "\x01a b", "\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		parsed, err := parseTerms(b)
		if err != nil {
			return
		}
		assert.GreaterOrEqual(t, parsed.maxReceive, 0)
		again, err := parseTerms(parsed.append(nil))
		require.NoError(t, err)
		assert.Equal(t, parsed, again)
	})
}
