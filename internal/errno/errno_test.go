package errno

import (
	"io"
	"net"
	"os"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWireNumbersAreThoseOfLinux(t *testing.T) {
	for local, number := range wireNumbers {
		assert.Equal(t, number, ToWire(local), "%v", local)
		assert.Equal(t, local, number.Local())
		if runtime.GOOS == "linux" {
			assert.EqualValues(t, local, number)
		}
	}
}

func TestWinsockErrorsGainTheirPosixMeaning(t *testing.T) {
	const wsaRefused = syscall.Errno(10061)
	reported := &net.OpError{Op: "dial", Err: os.NewSyscallError("connectex", wsaRefused)}
	err := fromWinsock(reported)
	assert.ErrorIs(t, err, syscall.ECONNREFUSED)
	assert.ErrorIs(t, err, wsaRefused)
	assert.EqualError(t, err, reported.Error())

	assert.Same(t, io.EOF, fromWinsock(io.EOF))
	assert.NoError(t, fromWinsock(nil))
}
