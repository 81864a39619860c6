package counters_test

import (
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asyncmsgr/asyncmsgr/chunkpool"
	"github.com/asyncmsgr/asyncmsgr/eventloop"
	"github.com/asyncmsgr/asyncmsgr/msgr"
	"github.com/asyncmsgr/asyncmsgr/msgr/counters"
	"github.com/asyncmsgr/asyncmsgr/msgr/multipath"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
)

// numbers counts the plain integers in a struct, and in the structs within it.
func numbers(of reflect.Type) (n int) {
	for field := range of.Fields() {
		switch field.Type {
		case reflect.TypeFor[int](), reflect.TypeFor[uint64](), reflect.TypeFor[time.Duration]():
			n++
		case reflect.TypeFor[msgr.Counters](), reflect.TypeFor[msgr.CallStats](), reflect.TypeFor[msgr.Throttle]():
			n += numbers(field.Type)
		}
	}
	return n
}

// A field that is added to a Stats must be exported too.
func TestEachNumberOfEachNetworkIsListed(t *testing.T) {
	shm := rdma.Stack{Provider: rdma.SHM}
	m, err := msgr.New(multipath.Stack{Stacks: map[string]msgr.Stack{"a": shm, "b": shm}, Default: "a"}, msgr.Config{Loops: 2})
	require.NoError(t, err)
	defer m.Close()

	got := map[string]int{}
	for _, group := range counters.Read(m) {
		got[fmt.Sprint(group.Name, group.Labels)] += len(group.Counters)
	}
	assert.Equal(t, map[string]int{
		"messenger[]":            numbers(reflect.TypeFor[msgr.Stats]()),
		"pool[]":                 numbers(reflect.TypeFor[chunkpool.Stats]()),
		"loop[{loop 0}]":         numbers(reflect.TypeFor[eventloop.Stats]()),
		"loop[{loop 1}]":         numbers(reflect.TypeFor[eventloop.Stats]()),
		"multipath[{network 0}]": 3,
		"rdma[{network 0}]":      numbers(reflect.TypeFor[rdma.Stats]()) + numbers(reflect.TypeFor[rdma.Traffic]()),
		"rdma[{network 1}]":      numbers(reflect.TypeFor[rdma.Stats]()) + numbers(reflect.TypeFor[rdma.Traffic]()),
	}, got)
}
