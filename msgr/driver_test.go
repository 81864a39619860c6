package msgr_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/msgr"
)

func TestAConnThatIsMarkedDownEndsWithNothingElseToWakeIt(t *testing.T) {
	inVirtualTime(t, func(t *testing.T, stack msgr.Stack) {
		server := startOn(t, stack, "127.0.0.1:0", msgr.Config{})
		c := startOn(t, stack, "", msgr.Config{}).connect(server.addr)
		require.NoError(t, c.Ready(patient(t)))
		synctest.Wait()

		began := time.Now()
		c.MarkDown()
		require.NoError(t, c.Wait(patient(t)))
		assert.Zero(t, time.Since(began))
	})
}
