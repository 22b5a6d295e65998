#!/busybox sh
# The guest's first process: two soft-RoCE NICs, then the commands that arrive on the second serial port.
set -e
/busybox mkdir -p /proc /sys /dev /tmp /run /root /var/lib /exchange /tools
/busybox --install -s /tools
export PATH=/tools HOME=/root
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
for module in /modules/*; do insmod "$module"; done

options=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o $options exchange /exchange
index=0
while read -r folder; do
    mkdir -p "$folder"
    mount -t 9p -o $options,ro,cache=loose shared$index "$folder"
    index=$((index + 1))
done </shared
for name in bin sbin lib lib64; do ln -s usr/$name /$name; done
printf 'root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n' >/etc/passwd
printf '127.0.0.1 localhost guest\n' >/etc/hosts
hostname guest
chmod 1777 /tmp

# This kernel's rxe lives only in the first network namespace, so both ends are local addresses.
# Rules ahead of the local table send their traffic out through the switch all the same.
sysctl -qw net.ipv4.conf.all.accept_local=1 net.ipv6.conf.all.disable_ipv6=0 net.ipv6.conf.default.accept_dad=0
/bin/ip -batch - <<END
link set lo up
link set eth2 up
rule add pref 100 lookup local
rule del pref 0
rule add pref 10 iif lo lookup 10
END
for end in 0 1; do
    /bin/ip -batch - <<END
link set eth$end up
address add 192.0.2.$((end + 1))/32 dev eth$end
route add 192.0.2.$((2 - end)) dev eth$end src 192.0.2.$((end + 1)) table 10
neighbour add 192.0.2.$((2 - end)) lladdr 02:00:00:00:00:0$((1 - end)) dev eth$end
END
    /bin/rdma link add rxe$end type rxe netdev eth$end
done

set +e
exec <>/dev/ttyS1 >&0
stty raw -echo
echo ready
while read -r name; do
    /bin/bash "/exchange/$name.sh" </dev/null >"/exchange/$name.out" 2>&1
    echo $?
done
