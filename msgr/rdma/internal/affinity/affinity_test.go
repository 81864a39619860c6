package affinity

import (
	"fmt"
	"io/fs"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// An irq is an interrupt in a fixture tree. Without a name it has been
// allocated but not requested; an empty list of processors has no file.
type irq struct {
	number             int
	name               string
	effective, allowed string
}

// tree lays out sysfs and procfs as the kernel does for a PCI device, "dev".
func tree(irqs ...irq) fstest.MapFS {
	const pci = "sys/devices/pci0000:3a/0000:3b:00.0"
	root := fstest.MapFS{
		"sys/class/infiniband/dev/device": {Mode: fs.ModeSymlink, Data: []byte("../../../devices/pci0000:3a/0000:3b:00.0")},
		pci + "/local_cpulist":            {Data: []byte("8-15\n")},
		// Another card's interrupt must not be taken for one of ours.
		"proc/irq/7/mlx5_comp0@pci:0000:af:00.0": {Mode: fs.ModeDir},
		"proc/irq/7/smp_affinity_list":           {Data: []byte("0-63\n")},
	}
	for _, i := range irqs {
		root[fmt.Sprintf("%s/msi_irqs/%d", pci, i.number)] = &fstest.MapFile{Data: []byte("msix\n")}
		for file, cpus := range map[string]string{"effective_affinity_list": i.effective, "smp_affinity_list": i.allowed} {
			if cpus != "" {
				root[fmt.Sprintf("proc/irq/%d/%s", i.number, file)] = &fstest.MapFile{Data: []byte(cpus + "\n")}
			}
		}
		if i.name != "" {
			root[fmt.Sprintf("proc/irq/%d/%s", i.number, i.name)] = &fstest.MapFile{Mode: fs.ModeDir}
		}
	}
	return root
}

func TestFind(t *testing.T) {
	const notFound = -1
	for name, test := range map[string]struct {
		root  fs.FS
		count int
		want  map[int]int // the vector for each processor
	}{
		"mlx5 spreads outward from its node": {tree(
			irq{98, "mlx5_async0@pci:0000:3b:00.0", "0", "0-15"},
			irq{99, "mlx5_comp0@pci:0000:3b:00.0", "8", "0-15"},
			irq{100, "mlx5_comp1@pci:0000:3b:00.0", "9", "0-15"},
			irq{101, "mlx5_comp2@pci:0000:3b:00.0", "0", "0-15"},
		), 3, map[int]int{8: 0, 9: 1, 0: 2, 1: notFound}},
		"mlx5 counting from 1": {tree(
			irq{50, "mlx5_comp1@pci:0000:3b:00.0", "8", ""},
			irq{51, "mlx5_comp2@pci:0000:3b:00.0", "9", ""},
		), 2, map[int]int{8: 0, 9: 1}},
		"mlx5 requesting interrupts on first use": {tree(
			irq{50, "mlx5_comp0@pci:0000:3b:00.0", "8", ""},
			irq{51, "mlx5_comp10@pci:0000:3b:00.0", "2", ""},
			irq{52, "mlx5_comp2@pci:0000:3b:00.0", "10", ""},
			irq{53, "", "", ""},
		), 16, map[int]int{8: 0, 10: 2, 2: 10, 9: notFound}},
		"irdma shares its function with Ethernet": {tree(
			irq{60, "ice-eth0-TxRx-0", "0", ""},
			irq{61, "irdma-0000:3b:00.0-AEQ", "1", ""},
			irq{62, "irdma-0000:3b:00.0-CEQ-0", "2", ""},
			irq{63, "irdma-0000:3b:00.0-CEQ-1", "3", ""},
		), 2, map[int]int{0: notFound, 1: notFound, 2: 0, 3: 1}},
		"irdma with no numbers": {tree(
			irq{98, "AEQ", "1", ""},
			irq{99, "CEQ", "4", ""},
			irq{100, "CEQ", "5", ""},
		), 2, map[int]int{1: notFound, 4: 0, 5: 1}},
		"bnxt_re with no effective affinity, where the first match wins": {tree(
			irq{70, "bnxt_re-creq@pci:0000:3b:00.0", "", "0-15"},
			irq{71, "bnxt_re-nq-0@pci:0000:3b:00.0", "", "0-3,8"},
			irq{72, "bnxt_re-nq-1@pci:0000:3b:00.0", " ", "2-7"},
		), 2, map[int]int{3: 0, 8: 0, 4: 1, 9: notFound}},
		"more interrupts than vectors": {tree(
			irq{50, "mlx5_comp0", "0", ""},
			irq{51, "mlx5_comp1", "1", ""},
		), 1, map[int]int{0: 0, 1: notFound}},
		"an unreadable list":    {tree(irq{50, "mlx5_comp0", "3-1", "ff"}), 1, map[int]int{1: notFound}},
		"an unknown driver":     {tree(irq{80, "eth0-rdma0", "0", ""}), 1, map[int]int{0: notFound}},
		"rxe has no interrupts": {fstest.MapFS{"sys/class/infiniband/dev/parent": {}}, 2, map[int]int{0: notFound}},
	} {
		t.Run(name, func(t *testing.T) {
			m := read(test.root, "dev", test.count)
			for cpu, want := range test.want {
				got, found := m.Find(cpu)
				if !found {
					got = notFound
				}
				assert.Equal(t, want, got, "processor %d", cpu)
			}
		})
	}
}

func TestChoose(t *testing.T) {
	m := read(tree(irq{50, "mlx5_comp0", "8", ""}, irq{51, "mlx5_comp1", "9", ""}, irq{52, "mlx5_comp2", "10", ""}), "dev", 3)
	assert.Equal(t, "8-15", m.Local.String())
	assert.Equal(t, 2, m.Choose(0, 10, true), "a pinned loop follows its processor")
	assert.Equal(t, 1, m.Choose(4, 10, false), "others take turns")
	assert.Equal(t, 2, m.Choose(5, 0, true), "as does one whose processor has no vector")
	assert.Equal(t, 0, Map{}.Choose(5, 0, false))
}

func FuzzParseCPUs(f *testing.F) {
	for _, seed := range []string{"0", "0-3,8,10-11\n", "", "1-", "4-2", "0-99999999999"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		set, ok := parseCPUs(text)
		require.Equal(t, ok, !set.IsZero())
		again, _ := parseCPUs(set.String())
		require.Equal(t, set, again)
	})
}
