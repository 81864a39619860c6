package wire_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/wire"
)

func FuzzBegin(f *testing.F) {
	f.Add((&wire.Begin{Header: sampleRequest, Lens: wire.Lens{1, 0, 1 << 20}}).Append(nil))
	f.Fuzz(func(t *testing.T, b []byte) {
		var first, second wire.Begin
		if err := first.Parse(b); err != nil {
			require.ErrorIs(t, err, wire.ErrMalformed)
			return
		}
		require.NoError(t, second.Parse(first.Append(nil)))
		require.Equal(t, first, second)
		id := wire.TransferOf(&first.Header)
		require.Equal(t, id, wire.FragmentOf(new(id.Fragment())))
	})
}
