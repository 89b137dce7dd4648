/*
 * Makes the choice of `bootstate.choose`, and goes on to the next candidate when one does not start.
 * On an installer's medium it starts the installer, unless a disk already holds monok8s.
 * No upgrade replaces it. formats.h is written from the node's own definitions by selector.py.
 */
#include <efi.h>
#include <efilib.h>

#include "formats.h"

/* Some firmware fails on a larger read. */
#define PIECE (1 << 20)
#define WATCHDOG_SECONDS 300
#define COUNTDOWN_TENTHS 50

typedef struct {
    EFI_HANDLE handle;
    EFI_BLOCK_IO *io;
} Disk;

typedef struct {
    /* 'A', 'B' or 0. */
    char committed, fallback;
    char install[64];
} State;

static EFI_HANDLE self;
static EFI_GUID vendor = VENDOR;
/* One page, so that it suits any block size and any alignment. */
static char *record;

static void *pages(UINTN size)
{
    EFI_PHYSICAL_ADDRESS address;
    if (EFI_ERROR(BS->AllocatePages(AllocateAnyPages, EfiLoaderData, EFI_SIZE_TO_PAGES(size), &address)))
        return NULL;
    return (void *)(UINTN)address;
}

/* It reads whole pages, as `pages` gives them. */
static BOOLEAN read_at(Disk *disk, UINT64 offset, UINTN size, char *into)
{
    EFI_BLOCK_IO_MEDIA *media = disk->io->Media;
    size = EFI_SIZE_TO_PAGES(size) * EFI_PAGE_SIZE;
    for (UINTN done = 0; done < size; done += PIECE) {
        UINTN piece = size - done < PIECE ? size - done : PIECE;
        EFI_LBA block = (offset + done) / media->BlockSize;
        if (EFI_ERROR(disk->io->ReadBlocks(disk->io, media->MediaId, block, piece, into + done)))
            return FALSE;
    }
    return TRUE;
}

static BOOLEAN has_crc(char *data, UINTN size, UINT64 wanted)
{
    UINT32 crc;
    return !EFI_ERROR(BS->CalculateCrc32(data, size, &crc)) && crc == wanted;
}

static BOOLEAN is_valid(void)
{
    return !record[SECTOR - 1] && has_crc(record + 4, SECTOR - 4, *(UINT32 *)record);
}

static BOOLEAN read_record(Disk *disk, UINT64 offset)
{
    return read_at(disk, offset, SECTOR, record) && is_valid();
}

/* `key` ends in its equals sign. */
static char *value(const char *key)
{
    UINTN length = strlena((CHAR8 *)key);
    for (char *entry = record + 4; entry < record + SECTOR && *entry; entry += strlena((CHAR8 *)entry) + 1)
        if (!strncmpa((CHAR8 *)entry, (CHAR8 *)key, length))
            return entry + length;
    return "";
}

static char slot_value(const char *key)
{
    char *text = value(key);
    return (text[0] == 'A' || text[0] == 'B') && !text[1] ? text[0] : 0;
}

static UINT64 number_value(const char *key)
{
    UINT64 number = 0;
    for (char *digit = value(key); *digit >= '0' && *digit <= '9'; digit++)
        number = number * 10 + (*digit - '0');
    return number;
}

static BOOLEAN is_our_format(void)
{
    return !strcmpa((CHAR8 *)value("mk_format="), (CHAR8 *)FORMAT);
}

static BOOLEAN read_state(Disk *disk, State *state)
{
    UINT64 copies[] = COPIES;
    for (UINTN copy = 0; copy < sizeof copies / sizeof *copies; copy++) {
        if (!read_record(disk, copies[copy]) || !is_our_format() || !slot_value("mk_committed="))
            continue;
        *state = (State){slot_value("mk_committed="), slot_value("mk_fallback="), ""};
        char *nonce = value("mk_install=");
        /* A space would let a changed disk add arguments of its own. */
        for (UINTN at = 0; at < sizeof state->install - 1 && nonce[at] > ' '; at++)
            state->install[at] = nonce[at];
        return TRUE;
    }
    return FALSE;
}

static BOOLEAN disk_of(EFI_HANDLE partition, Disk *disk)
{
    EFI_DEVICE_PATH *path = DuplicateDevicePath(DevicePathFromHandle(partition)), *last = path;
    if (!path || IsDevicePathEnd(path))
        return FALSE;
    while (!IsDevicePathEnd(NextDevicePathNode(last)))
        last = NextDevicePathNode(last);
    SetDevicePathEndNode(last);
    return !EFI_ERROR(BS->LocateDevicePath(&BlockIoProtocol, &path, &disk->handle)) && IsDevicePathEnd(path)
        && !EFI_ERROR(BS->HandleProtocol(disk->handle, &BlockIoProtocol, (void **)&disk->io))
        && disk->io->Media->BlockSize && disk->io->Media->BlockSize <= EFI_PAGE_SIZE;
}

/* Returns only if the program does not start. */
static EFI_STATUS start(EFI_DEVICE_PATH *path, void *program, UINTN size)
{
    EFI_HANDLE image = NULL;
    /* The firmware resets the machine if Linux has not taken over by then. */
    BS->SetWatchdogTimer(WATCHDOG_SECONDS, 0x10000, 0, NULL);
    EFI_STATUS status = BS->LoadImage(FALSE, self, path, program, size, &image);
    if (!EFI_ERROR(status))
        return BS->StartImage(image, NULL, NULL);
    if (image)
        BS->UnloadImage(image);
    return status;
}

static EFI_STATUS start_file(EFI_HANDLE partition, CHAR16 *name)
{
    return start(FileDevicePath(partition, name), NULL, 0);
}

static EFI_STATUS name_slot(State *state, char slot, BOOLEAN on_trial)
{
    CHAR16 wide[128];
    char text[128];
    UINTN length = SPrint(wide, sizeof wide, L"monok8s.slot=%c monok8s.install=%a%a", slot, state->install,
                          on_trial ? " monok8s.trial=1" : "");
    for (UINTN at = 0; at < length; at++)
        text[at] = (char)wide[at];
    /* One with other attributes could not be overwritten. */
    RT->SetVariable(VARIABLE, &vendor, 0, 0, NULL);
    return RT->SetVariable(VARIABLE, &vendor, EFI_VARIABLE_BOOTSERVICE_ACCESS | EFI_VARIABLE_RUNTIME_ACCESS, length, text);
}

/* Reads what a header describes, and returns its size. That is 0 if it is damaged. */
static UINTN read_checked(Disk *disk, UINT64 header, UINTN room, char *into)
{
    UINT64 size = read_record(disk, header) && is_our_format() ? number_value("mk_size=") : 0;
    if (!size || size > room - HEADER_SIZE || !read_at(disk, header + HEADER_SIZE, size, into))
        return 0;
    return has_crc(into, size, number_value("mk_crc=")) ? size : 0;
}

/* As `rules.with_signature` does. It is the firmware that checks it. Returns the program's new size. */
static UINTN add_signature(Disk *disk, UINT64 header, char *program, UINTN size)
{
    UINT64 table = *(UINT32 *)(program + 0x3c) + 168ull;
    char *signature = program + SIGNATURE_AT;
    UINT32 entry[] = {size, read_checked(disk, header, KERNEL_ROOM - SIGNATURE_AT, signature)};
    if (!entry[1] || table + sizeof entry > size)
        return size;
    CopyMem(program + size, signature, entry[1]);
    CopyMem(program + table, entry, sizeof entry);
    return size + entry[1];
}

static void try_slot(Disk *disk, State *state, char slot, BOOLEAN on_trial)
{
    UINT64 offset = slot == 'A' ? KERNEL_A : KERNEL_B;
    Print(L"monok8s: starting slot %c%a\n", slot, on_trial ? " on trial" : "");
    char *program = pages(KERNEL_ROOM);
    UINTN size = program ? read_checked(disk, offset, SIGNATURE_AT, program) : 0;
    EFI_STATUS status = size ? name_slot(state, slot, on_trial) : program ? EFI_CRC_ERROR : EFI_OUT_OF_RESOURCES;
    if (!EFI_ERROR(status)) {
        size = add_signature(disk, offset + SIGNATURE_AT, program, size);
        status = start(DevicePathFromHandle(disk->handle), program, size);
    }
    if (program)
        BS->FreePages((UINTN)program, EFI_SIZE_TO_PAGES(KERNEL_ROOM));
    Print(L"monok8s: slot %c did not start (%r)\n", slot, status);
}

static BOOLEAN erase_trial(Disk *disk)
{
    EFI_BLOCK_IO_MEDIA *media = disk->io->Media;
    ZeroMem(record, EFI_PAGE_SIZE);
    disk->io->WriteBlocks(disk->io, media->MediaId, TRIAL / media->BlockSize, media->BlockSize, record);
    disk->io->FlushBlocks(disk->io);
    return read_at(disk, TRIAL, SECTOR, record) && !is_valid();
}

static void try_unless_bad(Disk *disk, State *state, char slot)
{
    if (slot && read_record(disk, slot == 'A' ? BAD_A : BAD_B))
        Print(L"monok8s: slot %c is marked bad\n", slot);
    else if (slot)
        try_slot(disk, state, slot, FALSE);
}

static void try_slots(Disk *disk, State *state)
{
    char trial = read_record(disk, TRIAL) ? slot_value("mk_trial=") : 0;
    /* A trial that cannot be erased would be tried for ever. */
    if (trial && erase_trial(disk))
        try_slot(disk, state, trial, TRUE);
    else if (trial)
        Print(L"monok8s: the trial cannot be erased, so it is not started\n");
    try_unless_bad(disk, state, state->committed);
    try_unless_bad(disk, state, state->fallback);
}

static BOOLEAN has_file(EFI_HANDLE partition, CHAR16 *name)
{
    EFI_FILE_HANDLE top = LibOpenRoot(partition), file;
    BOOLEAN found = top && !EFI_ERROR(top->Open(top, &file, name, EFI_FILE_MODE_READ, 0));
    if (found)
        file->Close(file);
    if (top)
        top->Close(top);
    return found;
}

/* Firmware may have started only the drivers that the medium needs. */
static void connect_all(void)
{
    EFI_HANDLE *handles;
    UINTN count = 0;
    LibLocateHandle(AllHandles, NULL, NULL, &count, &handles);
    for (UINTN at = 0; at < count; at++)
        BS->ConnectController(handles[at], NULL, NULL, TRUE);
}

/* The boot partition of a disk on which a flash has finished. */
static EFI_HANDLE installed(void)
{
    EFI_HANDLE *partitions;
    UINTN count = 0;
    Disk disk;
    State state;
    connect_all();
    LibLocateHandle(ByProtocol, &FileSystemProtocol, NULL, &count, &partitions);
    for (UINTN at = 0; at < count; at++)
        if (has_file(partitions[at], RESCUE) && disk_of(partitions[at], &disk) && read_state(&disk, &state))
            return partitions[at];
    return NULL;
}

static BOOLEAN wants_installer(void)
{
    EFI_INPUT_KEY key;
    Print(L"monok8s: a disk is already installed, and starts in 5 seconds. Press I for the installer\n");
    for (UINTN tenths = 0; tenths < COUNTDOWN_TENTHS; tenths++) {
        while (ST->ConIn && !EFI_ERROR(ST->ConIn->ReadKeyStroke(ST->ConIn, &key)))
            if (key.UnicodeChar == 'i' || key.UnicodeChar == 'I')
                return TRUE;
        BS->Stall(100000);
    }
    return FALSE;
}

/* A medium that is left in the machine must not keep it from starting. */
static EFI_STATUS run_medium(EFI_HANDLE own)
{
    EFI_HANDLE partition = installed();
    if (partition && !wants_installer())
        start_file(partition, SELECTOR);
    Print(L"monok8s: starting the installer\n");
    return start_file(own, INSTALLER);
}

static EFI_STATUS run_disk(EFI_HANDLE own)
{
    Disk disk;
    State state;
    if (disk_of(own, &disk) && read_state(&disk, &state))
        try_slots(&disk, &state);
    else
        Print(L"monok8s: there is no boot state\n");
    Print(L"monok8s: starting the rescue system\n");
    return start_file(own, RESCUE);
}

EFI_STATUS efi_main(EFI_HANDLE image, EFI_SYSTEM_TABLE *system)
{
    EFI_LOADED_IMAGE *loaded;
    InitializeLib(self = image, system);
    if (!(record = pages(EFI_PAGE_SIZE)) || EFI_ERROR(BS->HandleProtocol(self, &LoadedImageProtocol, (void **)&loaded)))
        return EFI_LOAD_ERROR;
    EFI_HANDLE own = loaded->DeviceHandle;
    Print(L"monok8s: nothing has started (%r)\n", has_file(own, INSTALLER) ? run_medium(own) : run_disk(own));
    /* The firmware then tries its next device, which may be an installer. */
    return EFI_LOAD_ERROR;
}
