package rdma_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
)

func TestNewSaysWhyPortableLoopsWillNotDo(t *testing.T) {
	for _, stack := range []rdma.Stack{{}, {Provider: rdma.SHM}, {Fallback: true}} {
		_, err := msgr.New(stack, msgr.Config{Loop: eventloop.Config{Portable: true}})
		assert.ErrorIs(t, err, errors.ErrUnsupported)
		assert.ErrorContains(t, err, "needs Linux")
	}
}
