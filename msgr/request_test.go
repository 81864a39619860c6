package msgr

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"

	"github.com/asyncmsgr/asyncmsgr/msgr/internal/room"
)

// Both figures are in the manual, and are size classes of Go's allocator.
func TestARecordTakesNoMoreThanIsCountedForIt(t *testing.T) {
	assert.LessOrEqual(t, int(unsafe.Sizeof(request{})), room.Overhead)
	assert.LessOrEqual(t, int(unsafe.Sizeof(received{})), 224)
}
