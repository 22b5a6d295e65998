/* Prints the agent's status. The real command takes seconds to start in an emulated guest. */
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

int main(void)
{
    struct sockaddr_un address = {AF_UNIX, "/run/hopsteer/status.sock"};
    int agent = socket(AF_UNIX, SOCK_STREAM, 0);
    char part[65536];
    ssize_t bytes;

    if (connect(agent, (struct sockaddr *)&address, sizeof address) || write(agent, "status\n", 7) != 7)
        return perror(address.sun_path), 1;
    while ((bytes = read(agent, part, sizeof part)) > 0)
        fwrite(part, 1, bytes, stdout);
    return bytes < 0;
}
